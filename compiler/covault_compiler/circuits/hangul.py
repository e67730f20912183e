"""Korean syllables. Unicode may spell one as a leading consonant, a vowel and perhaps a final, each of three bytes."""

from covault_compiler.circuits.integers import equal
from covault_compiler.circuits.logic import mask, word
from covault_compiler.circuits.long_characters import candidates
from covault_compiler.circuits.numbers import Number, select
from covault_compiler.circuits.text import Text, squeeze
from covault_compiler.program.kernel import ZERO, Bit

_LEADS, _VOWELS, _FINALS = range(0x1100, 0x1113), range(0x1161, 0x1176), range(0x11A8, 0x11C3)
_SYLLABLES = range(0xAC00, 0xD7A4)
_ENDINGS = len(_FINALS) + 1  # with none as the first


def compose(text: Text) -> Text:
    """With the letters of each syllable joined into one character."""
    result, gone = [list(byte) for byte in text], [ZERO] * (len(text) + 3)
    for candidate in candidates(text, 3, len(text) - 5, 9):
        first, second, third = (candidate.text[i : i + 3] for i in (0, 3, 6))
        (is_lead, lead), (is_vowel, vowel) = _letter(first, _LEADS), _letter(second, _VOWELS)
        (is_syllable, syllable), pair = _letter(first, _SYLLABLES), is_lead & is_vowel
        (is_final, final), (is_third, last) = _letter(second, _FINALS), _letter(third, _FINALS)
        closed, triple = is_syllable & (syllable % _ENDINGS).equals(0) & is_final, pair & is_third
        joined = (lead * len(_VOWELS) + vowel) * _ENDINGS + select(triple, last + 1, 0)
        code = (select(pair, joined, syllable + final + 1) + _SYLLABLES[0]).code(0, 16)
        for byte, bits in enumerate((code[12:], code[6:12], code[:6])):
            for place, bit in enumerate(bits):
                for start, change in candidate.placed((pair ^ closed) & (bit ^ first[byte][place])):
                    result[start + byte][place] ^= change
        for distance, absorbed in ((3, pair ^ closed), (6, triple)):
            for start, bit in candidate.placed(absorbed):
                for byte in range(start + distance, start + distance + 3):
                    gone[byte] ^= bit
    return squeeze([mask(~bit, byte) for bit, byte in zip(gone, result, strict=False)])


def _letter(character: Text, codes: range) -> tuple[Bit, Number]:
    """Whether these three bytes are one of these characters, and which."""
    code = Number.of([*character[2][:6], *character[1][:6], *character[0][:4]])
    is_long = equal(character[0][4:], word(0b1110, 4))
    which = Number.of(code.code(codes[0], (len(codes) - 1).bit_length()), 0, 0, len(codes) - 1)
    return is_long & ~code.less(codes[0]) & ~code.greater(codes[-1]), which
