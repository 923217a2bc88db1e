"""Roman numerals from 1 to 3999."""

_LETTERS = {"M": 1000, "D": 500, "C": 100, "L": 50, "X": 10, "V": 5, "I": 1}
_PAIRS = {"CM": 900, "CD": 400, "XC": 90, "XL": 40, "IX": 9, "IV": 4}
_LARGEST_FIRST = sorted((_LETTERS | _PAIRS).items(), key=lambda item: -item[1])


def write(number: int) -> str:
    if not 1 <= number <= 3999:
        raise ValueError(f"{number} has no numeral.")
    numeral = ""
    for letters, value in _LARGEST_FIRST:
        count, number = divmod(number, value)
        numeral += letters * count
    return numeral


def read(numeral: str) -> int:
    number, rest = 0, numeral
    for letters, value in _LARGEST_FIRST:
        while rest.startswith(letters):
            number, rest = number + value, rest.removeprefix(letters)
    if rest or write(number) != numeral:
        raise ValueError(f"{numeral!r} is not a numeral.")
    return number
