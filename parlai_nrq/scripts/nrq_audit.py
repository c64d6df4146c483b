"""Find the redundant questions in any chat log."""

import argparse
import json
import sys

from parlai.core.params import ParlaiParser
from parlai.core.script import ParlaiScript, register_script

from parlai_nrq.chats.reader import chat_files, read_chats
from parlai_nrq.errors import NrqError
from parlai_nrq.files import atomic_write
from parlai_nrq.redundancy.audit import Audit, Reviewer, describe_foreign, plan_audit
from parlai_nrq.redundancy.report import report_html, report_text
from parlai_nrq.scripts.base import command_parser
from parlai_nrq.scripts.outputs import check_outputs


def fraction(text: str) -> float:
    try:
        value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        value = -1
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(
            f"needs a fraction such as 0.1, or a percentage such as 10%, not {text!r}"
        )
    return value


def load_judge(model: str) -> Reviewer:
    from parlai_nrq import Guard

    return Guard(model)


@register_script("nrq_audit")
class NrqAudit(ParlaiScript):
    @classmethod
    def setup_args(cls) -> ParlaiParser:
        parser = command_parser(__doc__, "parlai nrq_audit logs/ --html audit.html --fail-above 0.1")
        add = parser.add_argument
        add(
            "files", nargs="+", metavar="FILE", help="chat logs (JSON, CSV or plain text), or folders of them"
        )
        add(
            "--skip-turns",
            type=int,
            default=0,
            metavar="N",
            help="use each chat's first N turns as evidence only",
        )
        add("--json", metavar="F", help="write every verdict here")
        add("--html", metavar="F", help="write a page of the chats here")
        add(
            "--fail-above", type=fraction, metavar="RATE", help="exit with status 1 above this redundant rate"
        )
        add("--judge", default="judge", metavar="MODEL", help="judge, the faster detector, or a model file")
        add(
            "--foreign",
            choices=["fail", "skip", "judge"],
            default="fail",
            help="chats not in English are left out of the rates and fail --fail-above; "
            "or are only left out; or are judged as if English",
        )
        return parser

    def run(self) -> Audit:
        opt = self.opt
        files = chat_files(opt["files"])
        check_outputs([opt["json"], opt["html"]], inputs=files)
        plan = plan_audit(read_chats(files), opt["skip_turns"], assume_english=opt["foreign"] == "judge")
        audit = plan.run(load_judge(opt["judge"]))
        if opt["json"]:
            with atomic_write(opt["json"]) as file:
                json.dump(audit.to_json(), file, ensure_ascii=False, indent=1)
        if opt["html"]:
            with atomic_write(opt["html"]) as file:
                file.write(report_html(audit))
        print(report_text(audit), flush=True)
        limit = opt["fail_above"]
        if audit.foreign:
            if limit is not None and opt["foreign"] == "fail":
                raise NrqError(f"{describe_foreign(audit.foreign)}; pass --foreign skip to accept that")
            print(f"Warning, not judged: {describe_foreign(audit.foreign)}.", file=sys.stderr)
        if limit is not None and audit.redundant_rate > limit:
            raise NrqError(
                f"the redundant rate, {audit.redundant_rate:.2%}, is above the limit of {limit:.2%}"
            )
        return audit
