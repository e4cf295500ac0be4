"""A pipeline's [evaluate] and [slices], which are pages of their own."""

from collections.abc import Sequence
from pathlib import Path

from aadcache.analysis.from_runs import selected_model
from aadcache.api.evaluating import evaluate
from aadcache.api.pipeline_file import FurtherPage
from aadcache.api.slicing import slices
from aadcache.progress import log
from aadcache.reporting.assets import check_folder
from aadcache.reporting.formats import FORMATS, check_destinations, format_for
from aadcache.reporting.report import Report
from aadcache.store.runs import Run
from aadcache.training.method import Method


def default_output(usual: Path, format: str | None) -> Path:
    """`usual` with the suffix of this format, which for a pipeline is HTML unless it is named."""
    return usual.with_name(usual.name + FORMATS[format_for(None, format or "html")])


def checked_output(
    page: FurtherPage, usual: Path, inputs: Sequence[object], overwrite: bool
) -> Path:
    """Where the page goes. `usual` lacks only its suffix."""
    output = Path(page.output) if page.output else default_output(usual, page.format)
    by, faces = page.keywords.get("by"), page.keywords.get("faces", False)
    check_destinations(
        [output], page.format, inputs=inputs, by=by, faces=faces, overwrite=overwrite
    )
    if page.assets:
        check_folder(Path(page.assets))
    return output


def write_evaluation(
    page: FurtherPage,
    output: Path,
    runs: Sequence[Run],
    methods: Sequence[Method],
    data: Path,
    overwrite: bool,
) -> Report:
    """Test the selected run's model, after the first model that the report tests it against."""
    lead = selected_model(runs, data)
    references = [entry.redecided_from or entry for entry in lead.references[:1]]
    tested = [run for entry in (*references, lead) for run in entry.runs]
    names = {run.settings.method for run in tested}
    own_methods = [method for method in methods if method.name in names]

    report = evaluate([run.id for run in tested], method=own_methods, data=data, **page.keywords)
    report.save(output, page.format, overwrite=overwrite)
    log.info(f"Wrote {output}")
    if page.assets:
        report.save_assets(page.assets, overwrite=overwrite)
    return report


def write_slices(
    page: FurtherPage, output: Path, runs: Sequence[Run], data: Path, overwrite: bool
) -> None:
    found = slices(selected_model(runs, data).run.id, data=data, **page.keywords)
    found.save(output, page.format, overwrite=overwrite)
    log.info(f"Wrote {output}")
