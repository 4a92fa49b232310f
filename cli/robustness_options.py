"""The flags of `evaluate` for attacks, corruptions and other ways to predict."""

from fractions import Fraction

import click

from keras_mixcal.robustness.attacks import ATTACKS

from .options import one_of, together


def _number(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else float(Fraction(text))
    except (ValueError, ZeroDivisionError, OverflowError):
        raise click.BadParameter(
            f"{text!r} is no number. Write such as 8, 0.03 or 8/255."
        ) from None


def _words(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return [word for text in texts for word in text.split(",")]


def _numbers(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> list[float | None] | None:
    return [_number(context, option, word) for word in _words(context, option, texts)] or None


robustness_options = together(
    click.option(
        "--attack",
        type=one_of(ATTACKS),
        help="`pgd` is the λ-mixup paper's. `strong` adds APGD and Square: trust that one.",
    ),
    click.option(
        "--eps",
        multiple=True,
        callback=_numbers,
        metavar="E,...",
        help="In the units of the model's input, such as `1,8` or `8/255`.  "
        "[default: 4, 6 and 8 of 255 across the value range]",
    ),
    click.option("--norm", type=one_of(("linf", "l2")), help="That of ε.  [default: linf]"),
    click.option("--steps", type=click.IntRange(1), metavar="N", help="Of PGD.  [default: 10]"),
    click.option(
        "--step-size",
        callback=_number,
        metavar="SIZE",
        help="Of PGD.  [default: 2 of 255, but at most ε / 2 and at least 2.5 ε / steps]",
    ),
    click.option("--restarts", type=click.IntRange(1), metavar="N", help="Of PGD.  [default: 1]"),
    click.option(
        "--queries",
        type=click.IntRange(0, 10**6),
        metavar="N",
        help="Of Square.  [default: 5000 in `strong`; else 1000, for the check that 0 leaves out]",
    ),
    click.option(
        "--corruptions",
        is_flag=False,
        flag_value="generated",
        metavar="[DIR]",
        help="Generate 15 kinds at 5 severities; or read a CIFAR-10-C or CIFAR-100-C folder, or "
        "`cifar10_corrupted` from TFDS.",
    ),
    click.option(
        "--value-range",
        type=(float, float),
        metavar="LOW HIGH",
        help="The lowest and highest value of data that is not 8-bit; `-inf inf` for no bounds.",
    ),
    click.option(
        "--inference",
        multiple=True,
        callback=_words,
        metavar="HOW,...",
        help="Predict by mixup inference, `mi` or `mi-o`; or, for λ-mixup, as `lam=0.8` or "
        "`lambda-ensemble:6`. Each gets its own temperature.",
    ),
    click.option(
        "--limit",
        type=click.IntRange(2),
        metavar="N",
        help="Attack, corrupt and sweep λ on a fixed N test rows.  [default: all]",
    ),
    click.option(
        "--seed",
        type=click.IntRange(0),
        metavar="S",
        help="For attacks and generated corruptions.  [default: 0]",
    ),
)
