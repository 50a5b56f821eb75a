"""Notes: what a reader needs to know to interpret a result."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from cellplasticity.messages import Message, Text

# A caution affects whether the numbers can be trusted. A detail reports what was done.
NoteLevel = Literal["caution", "detail"]


class Note(Message):
    """A message for users, with a `code` for programs. `about` names the contrast that it applies to, if only one."""

    code: str
    level: NoteLevel
    about: str | None

    def __new__(cls, sentence: Text, code: str = "note", level: NoteLevel = "detail", about: str | None = None) -> Self:
        note = super().__new__(cls, sentence)
        note.code, note.level, note.about = code, level, about
        return note

    @classmethod
    def from_record(cls, record: str | Mapping[str, Any]) -> Note:
        """Read the output of `to_record`. A plain string becomes a detail."""
        if isinstance(record, Note):
            return record
        return cls(record) if isinstance(record, str) else cls(**record)

    def to_record(self) -> dict[str, str | None]:
        return {"sentence": str(self), "code": self.code, "level": self.level, "about": self.about}


def make_caution(code: str, sentence: Text, about: str | None = None) -> Note:
    return Note(t"{about}: {sentence}" if about else sentence, code, "caution", about)


def make_detail(code: str, sentence: Text, about: str | None = None) -> Note:
    return Note(t"{about}: {sentence}" if about else sentence, code, "detail", about)


class Notes(list[Note]):
    def add_caution(self, code: str, sentence: Text, about: str | None = None) -> None:
        self.append(make_caution(code, sentence, about))

    def add_detail(self, code: str, sentence: Text, about: str | None = None) -> None:
        self.append(make_detail(code, sentence, about))
