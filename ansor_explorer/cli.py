"""The `ansor-explorer` command."""

import sys
from collections.abc import Callable
from typing import Any

import click

import ansor_explorer as ax

from .errors import Error
from .views.units import printable

_workload_option: Callable = click.option(
    "--workload",
    metavar="WORKLOAD",
    multiple=True,
    help="The definition, such as matmul:64,64,64 or model.onnx, if the file lacks it.",
)
_shape_option: Callable = click.option(
    "--shape",
    "shapes",
    metavar="NAME=1,128",
    multiple=True,
    help="Fixes an ONNX model's input, or a dimension of that name.",
)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Our own errors are messages for the user, not tracebacks."""
        try:
            return super().invoke(ctx)
        except Error as error:
            raise click.ClickException(_with_notes(str(error), error)) from None
        except KeyboardInterrupt as interruption:
            click.echo(_with_notes("Interrupted.", interruption), err=True)
            sys.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ansor-explorer")
def main() -> None:
    """Ansor's tensor program search on today's TVM, live in JupyterLab."""


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("jupyter_arguments", nargs=-1, type=click.UNPROCESSED)
def lab(jupyter_arguments: tuple[str, ...]) -> None:
    """Open JupyterLab on the tour notebook. Further arguments go to JupyterLab."""
    from .jupyter.lab import launch

    launch(list(jupyter_arguments))


@main.command()
@click.argument("workload", nargs=-1, required=True)
@click.option("--seconds", type=float, help="The time budget; 60 if there is no other.")
@click.option("--trials", type=int, help="The budget in measured programs.")
@click.option("--target", help="cpu (the default), cuda, opencl, or a TVM target as JSON.")
@click.option("--policy", help="default, ansor or random.")
@click.option("--seed", type=int)
@click.option("--threads", type=int, help="By default, every core that this process may use.")
@click.option("--warm-start", metavar="FILE", help="An earlier run to start from.")
@click.option("--out", "path", metavar="FILE", help="The run file. If it exists, go on from it.")
@_shape_option
def tune(workload: tuple[str, ...], shapes: tuple[str, ...], **options: Any) -> None:
    """Search for the fastest program of WORKLOAD, such as matmul:512,512,512 or model.onnx.

    Several workloads share one budget.
    """
    workloads = _workloads(workload, shapes)
    run = ax.tune(workloads, **options)
    if networks := [each for each in workloads if not isinstance(each, str)]:
        click.echo(f"The run is in {run.path}")  # first, since compiling can still fail
        for network in networks:
            run.compile(network)
        return click.echo(str(run))
    _print(run)
    click.echo(f"\nThe run is in {run.path}")


@main.command()
@click.argument("file")
@_workload_option
@_shape_option
def show(file: str, workload: tuple[str, ...], shapes: tuple[str, ...]) -> None:
    """Print a summary and the best program of a run, an Ansor log or a MetaSchedule database."""
    _print(ax.load(file, _workloads(workload, shapes) or None))


@main.command()
@click.argument("file")
@click.argument("out")
@_workload_option
@_shape_option
def export(file: str, out: str, workload: tuple[str, ...], shapes: tuple[str, ...]) -> None:
    """Write FILE as OUT, whose suffix is .html, .csv, .ansor, .so or none (MetaSchedule)."""
    ax.load(file, _workloads(workload, shapes) or None).export(out)


def _workloads(texts: tuple[str, ...], shapes: tuple[str, ...]) -> list[Any]:
    fixed: dict[str, Any] = {}
    for shape in shapes:
        name, _, text = shape.rpartition("=")
        if not (name and all(part.isdecimal() for part in text.removesuffix(",").split(","))):
            raise Error(f"--shape takes a name and its lengths, as in ids=1,128, not {shape}.")
        fixed[name] = [int(part) for part in text.split(",") if part] if "," in text else int(text)
    models = [text for text in texts if text.lower().endswith(".onnx")]
    if fixed and not models:
        raise Error("--shape is for an ONNX model, and no workload ends in .onnx.")
    return [ax.Network.from_onnx(text, fixed) if text in models else text for text in texts]


@main.command()
@click.option("--clear", is_flag=True, help="Empty it.")
def cache(clear: bool) -> None:
    """List the searches that ax.jit and the torch.compile backend remember."""
    from .jitting import cache

    if clear:
        cache.clear()
    click.echo(printable(cache.listing()))


@main.command()
@click.option("--gpu", is_flag=True, help="Tune, check and race three workloads on the GPU.")
@click.option("--target", help="With --gpu: cuda or opencl. By default, the first that works.")
@click.option("--size", type=click.IntRange(8, 8192), help="With --gpu: the matrices' side, 1024.")
@click.option("--trials", type=click.IntRange(1), help="With --gpu: for each workload, 32.")
def doctor(gpu: bool, target: str | None, size: int | None, trials: int | None) -> None:
    """Say what works on this machine, and how to get the rest."""
    if gpu:
        from .gpu_report import report

        findings = report(target, size or 1024, trials or 32)
    elif target or size or trials:
        raise Error("--target, --size and --trials go with --gpu.")
    else:
        from .run.doctor import examine

        findings = examine()
    healthy = True
    for finding in findings:
        click.echo(f"{'ok' if finding.works else 'no':<4}{finding.subject:<18}{finding.detail}")
        healthy &= finding.works or not finding.essential
    sys.exit(0 if healthy else 1)


def _print(run: Any) -> None:
    click.echo(str(run))
    for track in run._state.tracks.values():
        if track.best:
            try:
                program = str(run.program(track.best.trial))
            except Error as error:  # the other tasks' programs are still worth showing
                program = f"It cannot be shown: {error}"
            heading = f"The best program of {track.task} on {track.target}:"
            click.echo(printable(f"\n{heading}\n{program}"))


def _with_notes(message: str, error: BaseException) -> str:
    return printable("\n".join([message, *getattr(error, "__notes__", [])]))
