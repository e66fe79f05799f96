"""Shows the progress of a fit or of training on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG_LINES = 5


@contextmanager
def progress_stage(
    title: str, shown: bool, score: str = "loss"
) -> Iterator[Callable[[float, float], None]]:
    """Yield `report(done, value)`, which updates a bar on a terminal, or else logs a few lines."""
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    console = Console(stderr=True, quiet=not shown, highlight=False)
    live = shown and (console.is_terminal or console.is_jupyter)
    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[note]}"))
    with Progress(*columns, console=console, disable=not live) as bar:
        task = bar.add_task(title, total=1.0, note="compiling")

        def report(done: float, value: float) -> None:
            if not live and int(done * LOG_LINES) > int(bar.tasks[0].completed * LOG_LINES):
                console.print(f"{title} {done:4.0%}  {score} {value:.4g}")
            bar.update(task, completed=done, note=f"{score} {value:.4g}")

        yield report
