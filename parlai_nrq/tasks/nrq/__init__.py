"""`-t nrq` and its variants: `paper`, `chats`, `pairs` and `facts`."""

from parlai_nrq.tasks.nrq.chats import ChatsTeacher, FactsTeacher
from parlai_nrq.tasks.nrq.pairs import PairsTeacher
from parlai_nrq.tasks.nrq.rows import DefaultTeacher, PaperTeacher

__all__ = ["ChatsTeacher", "DefaultTeacher", "FactsTeacher", "PairsTeacher", "PaperTeacher"]
