"""The peer of `fit`: AAD under the UTKFace protocol as a plain PyTorch script.

Usage: plain_fit.py CACHE.h5 LAMBDA,LAMBDA SEEDS DEVICE
"""

import sys
from itertools import product

import h5py
import pandas as pd
import torch
from torch import nn


def gate(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, width), nn.Sigmoid())


def head(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 2)
    )


path, lambdas, seeds, device = sys.argv[1:]
with h5py.File(path) as file:
    x = torch.from_numpy(file["features/embedding"][:]).to(device)
    table = pd.DataFrame({name: file["labels"][name][:] for name in ("gender", "ethnicity", "age")})
cells = table.groupby(["gender", "ethnicity", table["age"] < 26])
balanced = cells.sample(cells.size().min(), random_state=0)
held_out = balanced.groupby(["gender", "ethnicity", balanced["age"] < 26]).sample(
    frac=0.3, random_state=0
)
train, test = (
    torch.tensor(i.to_numpy(), device=device)
    for i in (balanced.index.difference(held_out.index), held_out.index)
)
y, a = (
    torch.tensor(pd.factorize(table[name])[0], device=device) for name in ("gender", "ethnicity")
)
x = (x - x[train].mean(0)) / x[train].std(0)

for lambda_, seed in product(map(float, lambdas.split(",")), range(int(seeds))):
    torch.manual_seed(seed)
    mam, sam, main, sensitive = model = nn.ModuleList(
        make(x.shape[1]) for make in (gate, gate, head, head)
    ).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    for _ in range(10):
        for batch in train[torch.randperm(len(train), device=device)].split(50):
            v = x[batch]
            s = sam(v)
            loss = lambda_ * nn.functional.cross_entropy(main(mam(v) * (1 - s) * v), y[batch])
            loss = loss + nn.functional.cross_entropy(sensitive(s * v), a[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    with torch.no_grad():
        v = x[test]
        right = (main(mam(v) * (1 - sam(v)) * v).argmax(1) == y[test]).float()
    print([right[a[test] == group].mean().item() for group in (0, 1)])
