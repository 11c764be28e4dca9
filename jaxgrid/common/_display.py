"""Text and figures that show well as the result of a notebook's cell."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Text(str):
    """Lines that show as lines, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def new_figure(width: float, height: float) -> "Figure":
    """Return a figure that `plt.show` shows, and that a notebook shows once. Sizes are inches."""
    import matplotlib.pyplot as plt

    figure = plt.figure(figsize=(width, height), layout="constrained")
    if "inline" in plt.get_backend():
        # IPython calls this as it shows a cell's result, and then shows every open figure.
        vars(figure)["_repr_html_"] = lambda: plt.close(figure)
    return figure
