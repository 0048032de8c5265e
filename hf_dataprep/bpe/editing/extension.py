"""What is added to a base tokenizer."""

from dataclasses import dataclass, field

Pair = tuple[bytes, bytes]


@dataclass
class Extension:
    """New tokens in the order of their ids, and new merges in the order that they apply.

    The two lists need not match. A merge may spell a token that the base already has, and a character that is added
    to a SentencePiece-style base has no merge. Such characters come first among the tokens.
    """

    start_id: int
    tokens: list[bytes] = field(default_factory=list)
    merges: list[Pair] = field(default_factory=list)

    @property
    def ids(self) -> dict[bytes, int]:
        return {token: token_id for token_id, token in enumerate(self.tokens, self.start_id)}

    @property
    def end_id(self) -> int:
        """The first id after the new tokens."""
        return self.start_id + len(self.tokens)
