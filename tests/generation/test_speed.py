import pytest
import torch

from parlai_nrq.errors import NrqError
from parlai_nrq.generation import packing
from parlai_nrq.generation.graphs import bucket
from parlai_nrq.generation.passage_cache import PassageCache
from parlai_nrq.generation.search import SearchOptions, search
from parlai_nrq.generation.speed import prepare_for_inference

needs_x86 = pytest.mark.skipif(not packing.has_fbgemm(), reason="needs an x86 CPU")


@pytest.mark.parametrize("name", ["t5", "flan", "bart", "blenderbot", "llama", "gpt2"])
@pytest.mark.parametrize("weights", ["float32", "from a float16 file", "with LoRA"])
def test_preparing_changes_no_result(tiny, batch, requests, name, weights):
    generator, options = tiny(name, lora="LoRA" in weights), SearchOptions("beam", 3, max_length=8)
    if "float16" in weights:
        for weight in generator.parameters():
            weight.data = weight.data.half().float()

    def results():
        return generator(*batch).logits, [each[0].tokens for each in search(generator, requests, options)]

    logits, replies = results()
    prepare_for_inference(generator)
    prepare_for_inference(generator)
    with torch.autocast("cpu", torch.bfloat16):
        packed_logits, packed_replies = results()
    torch.testing.assert_close(packed_logits, logits, atol=1e-4, rtol=1e-4)
    assert packed_replies == replies


@needs_x86
@pytest.mark.parametrize("name", ["flan", "blenderbot", "llama"])
@pytest.mark.parametrize(("option", "error"), [("half", 0.005), ("int8", 0.15)])
def test_smaller_weights_stay_close(tiny, batch, name, option, error):
    generator = tiny(name)
    exact = generator(*batch).logits
    prepare_for_inference(generator, **{option: True})
    assert 0 < (generator(*batch).logits - exact).norm() / exact.norm() < error


@needs_x86
def test_an_int8_row_does_not_depend_on_its_neighbours():
    multiply, x = packing.pack_int8(torch.randn(48, 32), torch.randn(48)), torch.randn(1, 32)
    assert torch.equal(multiply(torch.cat([x, 1000 * torch.randn(3, 32)]))[:1], multiply(x))


@needs_x86
def test_packed_weights_are_not_kept_twice_and_cannot_be_saved(tiny):
    generator = tiny("flan")
    prepare_for_inference(generator, half=True)
    assert not any(module.weight.numel() for module in generator.modules() if type(module) is torch.nn.Linear)
    with pytest.raises(NrqError, match="can no longer be saved"):
        generator.state_dict()


def test_joined_weights_share_their_memory_with_the_model(tiny, batch):
    generator = tiny("blenderbot", dtype=torch.bfloat16)  # Not packed, as on a GPU.
    expected = generator(*batch).logits
    prepare_for_inference(generator)
    attention = generator.model.model.decoder.layers[0].self_attn
    assert attention.q_proj.weight.untyped_storage() is attention.v_proj.weight.untyped_storage()
    torch.testing.assert_close(generator(*batch).logits, expected, atol=0.1, rtol=0.02)
    with pytest.raises(NrqError, match="int8 needs a float32 model"):
        prepare_for_inference(tiny("bart", dtype=torch.bfloat16), int8=True)


def test_buckets():
    assert sorted({bucket(size, 1) for size in range(1, 65)}) == [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64]
    assert [bucket(size, 256) for size in (1, 256, 257, 1152, 3840)] == [256, 256, 512, 1536, 4096]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("calls", [(10, 10, 43, 0, 1), (1, 10), (8, 10)])
def test_the_kernel_for_one_beam_takes_any_rows(calls):
    weight, bias = torch.randn(100, 72), torch.randn(100)
    multiply = packing.pack_on_first_use(weight, bias)
    for rows in calls:
        x = torch.randn(rows, 72)
        torch.testing.assert_close(multiply(x), x @ weight.T + bias, atol=1e-4, rtol=1e-4)


def test_the_passage_cache_encodes_only_what_is_new_or_was_evicted():
    cache, encoded = PassageCache(limit=4 * 8), []

    def encode(passages):
        encoded.append(passages)
        return torch.tensor(sum(passages, ()))

    a, b, c, long = (1, 2), (3,), (4, 5), (6,) * 9
    for passages in ([a, b], [b, a], [c, a], [b, a], [long, a]):
        assert cache.states(passages, encode).tolist() == list(sum(passages, ()))
    assert encoded == [[a, b], [c], [b], [long]]
    assert cache.size <= cache.limit
