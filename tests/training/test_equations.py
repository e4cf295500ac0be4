"""The stacked AAD against the paper's equations in plain PyTorch."""

import numpy as np
import pytest
import torch
from helpers import DEVICES, people
from torch import nn
from training_rows import training_data

from aadcache.protocol.settings import Settings
from aadcache.training.data import draw
from aadcache.training.gradient.schedules import Training
from aadcache.training.layers import dense_layers
from aadcache.training.methods.aad import Aad


class PlainAad(nn.Module):
    def __init__(self, width, classes, groups):
        super().__init__()

        def gate():
            return nn.Sequential(
                nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, width), nn.Sigmoid()
            )

        def head(count):
            layers = nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU()
            return nn.Sequential(*layers, nn.Linear(64, count))

        self.main, self.mam, self.sam, self.sensitive = head(classes), gate(), gate(), head(groups)

    def forward(self, v):
        m, s = self.mam(v), self.sam(v)
        return self.main(m * (1 - s) * v), self.sensitive(s * v)


def parameters(training):
    """In the layout and order of PlainAad's."""
    return [
        t.detach().cpu().clone()
        for layer in dense_layers(training.model)
        for t in (layer.weight[0].T, layer.bias[0, 0])
    ]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("rows", "epochs", "lr"), [(50, 1, 1.0), (230, 3, 0.01)], ids=["gradient", "steps"]
)
def test_outputs_gradients_and_steps(rows, epochs, lr, device):
    """One step at rate 1 moves each weight by exactly its gradient."""
    features, labels = people(rows)
    labels = labels.assign(band=labels["age"] // 17, five=labels["age"] % 5)
    data = training_data(features, labels, ["band"], ["five"], standardize=False)
    settings = Settings(lambda_=6.0, lr=lr, epochs=epochs, sampling="natural")
    training = Training(Aad(data.shape), data, [settings], device)
    plain = PlainAad(16, 3, 5)
    for parameter, value in zip(plain.parameters(), start := parameters(training), strict=True):
        parameter.data.copy_(value)

    rng = np.random.default_rng()
    rng.bit_generator.state = training.rngs[0].bit_generator.state
    optimizer = torch.optim.SGD(plain.parameters(), lr=lr, momentum=0.9)
    v, y, a = (
        torch.tensor(features),
        torch.tensor(data.targets[:, 0]),
        torch.tensor(data.attrs[:, 0]),
    )
    for _ in range(epochs):
        for batch in torch.tensor(draw(np.ones(rows), rows, rng)).split(50):
            main, sensitive = plain(v[batch])
            loss = 6 * nn.functional.cross_entropy(main, y[batch])
            optimizer.zero_grad()
            (loss + nn.functional.cross_entropy(sensitive, a[batch])).backward()
            optimizer.step()

    (fitted,) = training.model.fit_stack(training)
    for before, ours, theirs in zip(start, parameters(training), plain.parameters(), strict=True):
        assert (ours - theirs).abs().max() < 1e-3 * (theirs - before).abs().max()
    assert torch.allclose(fitted.predictor.cpu()(v)[0][0], plain(v)[0].softmax(1), atol=1e-5)
