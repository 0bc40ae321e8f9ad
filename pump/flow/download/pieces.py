"""Which bytes of a file have come, and which connection fetches the others. No I/O."""

from dataclasses import dataclass

Span = tuple[int, int]  # from one offset up to another


def with_span(spans: list[Span], start: int, end: int) -> list[Span]:
    """Add to spans that are in order and apart, so that they stay so."""
    touched = [(start, end), *(span for span in spans if span[0] <= end and start <= span[1])]
    joined = min(span[0] for span in touched), max(span[1] for span in touched)
    return sorted([joined, *(span for span in spans if span not in touched)])


def leading(spans: list[Span]) -> int:
    """How many bytes from the start of the file are there without a gap."""
    return spans[0][1] if spans and spans[0][0] == 0 else 0


@dataclass(slots=True, eq=False)
class Piece:
    """Bytes that are still to come. `start` moves up as they do."""

    start: int
    end: int
    is_taken: bool = False


class Pieces:
    """The missing parts of a file. They are given out from the front, so that hashing can follow closely."""

    def __init__(self, size: int, present: list[Span]) -> None:
        edges = [0, *(edge for span in present for edge in span), size]
        self._pieces = [Piece(*gap) for gap in zip(edges[::2], edges[1::2], strict=True) if gap[0] < gap[1]]

    @property
    def missing(self) -> int:
        return sum(piece.end - piece.start for piece in self._pieces)

    @property
    def free(self) -> int:
        """How many of the missing bytes no connection has taken."""
        return sum(piece.end - piece.start for piece in self._pieces if not piece.is_taken)

    def take(self, most: int, *, at: int | None = None) -> Piece | None:
        """Take the first free piece, or only the one that starts `at` an offset, cut to a length."""
        for number, piece in enumerate(self._pieces):
            if not piece.is_taken and at in (None, piece.start):
                if piece.end - piece.start > most * 1.5:  # a small rest is not worth a request
                    self._pieces.insert(number + 1, Piece(piece.start + most, piece.end))
                    piece.end = piece.start + most
                piece.is_taken = True
                return piece
        return None

    def release(self, piece: Piece) -> None:
        """Give a piece back, with whatever is left of it."""
        piece.is_taken = False
        if piece.start >= piece.end:
            self._pieces.remove(piece)
