"""Colours for labels that come without one."""

import colorsys

_GOLDEN_TURN = 2654435769  # 2**32 over the golden ratio: successive hues land as far apart as they can
_SHADES = ((0.70, 0.95), (0.85, 0.80), (0.45, 1.00))  # saturation and brightness, all clear on a grey scan


def default_color(value: int) -> tuple[float, float, float]:
    """The RGB colour, in 0..1, of a label value. It depends on nothing else, and nearby values differ clearly."""
    step = int(value) - 1
    red, green, blue = colorsys.hsv_to_rgb(step * _GOLDEN_TURN % 2**32 / 2**32, *_SHADES[step % len(_SHADES)])
    return round(red, 4), round(green, 4), round(blue, 4)
