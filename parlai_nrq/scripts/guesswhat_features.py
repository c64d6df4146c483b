"""Turn photos into cached image vectors for GuessWhat?!; resumable."""

from parlai.core.params import ParlaiParser
from parlai.core.script import ParlaiScript, register_script

from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.scripts.base import command_parser


@register_script("guesswhat_features")
class Features(ParlaiScript):
    @classmethod
    def setup_args(cls) -> ParlaiParser:
        parser = command_parser(__doc__, "parlai guesswhat_features train2014 val2014 --out vectors")
        add = parser.add_argument
        add("photos", nargs="+", metavar="DIR", help="folders of photos, named as the games name them")
        add("--out", required=True, metavar="DIR", help="the cache, for --image-vectors")
        add("--backbone", default="microsoft/resnet-152", help="a Hugging Face ResNet, by name or folder")
        add("-bs", "--batchsize", type=int, default=16, help="photos in one pass")
        add("--no-cuda", action="store_true", help="stay on the CPU")
        return parser

    def run(self) -> None:
        from parlai_nrq.guesswhat.photos import cache_vectors, find_photos
        from parlai_nrq.redundancy.encoder import best_device

        opt = self.opt
        if opt["batchsize"] < 1:
            raise NrqError("--batchsize must be at least 1")
        device = "cpu" if opt["no_cuda"] else best_device().type
        done = cache_vectors(
            find_photos(opt["photos"]), opt["out"], opt["backbone"], device, opt["batchsize"]
        )
        print(f"{opt['out']}: {done.added:,} vectors added, {done.already_there:,} already there")
        if done.unreadable:
            cause = f"is not a readable photo ({len(done.unreadable)} in all); the others are cached"
            raise InputError(done.unreadable[0], None, cause)
