from dataclasses import replace

import pytest
import torch
import transformers
from torch.nn import functional as F

from parlai_nrq.generation.backbone import Backbone, conventions_of, empty_model
from parlai_nrq.generation.generator import build_generator
from parlai_nrq.generation.lora import add_lora
from parlai_nrq.generation.search import Request, SearchOptions, search
from parlai_nrq.generation.speed import prepare_for_inference

pytestmark = pytest.mark.cuda
GIGABYTE = 1e9


def flat_gradient(generator, batch):
    scored = generator(*batch)
    trainable = [weight for weight in generator.parameters() if weight.requires_grad]
    gradients = torch.autograd.grad(F.cross_entropy(scored.logits, scored.tokens), trainable)
    return torch.cat([gradient.flatten().float() for gradient in gradients])


@pytest.mark.parametrize("name", ["flan", "bart", "blenderbot", "llama"])
@pytest.mark.parametrize("lora", [False, True])
def test_gradients_equal_the_cpus(tiny, batch, name, lora):
    generator = tiny(name, lora=lora).train()
    expected = flat_gradient(generator, batch)
    generator.cuda().checkpoint_activations = lora
    torch.testing.assert_close(flat_gradient(generator, batch).cpu(), expected, atol=1e-3, rtol=1e-2)


@pytest.mark.parametrize("name", ["flan", "bart"])
@pytest.mark.parametrize("weights", [torch.float32, torch.bfloat16])
def test_a_bfloat16_step_is_close_and_never_waits_for_the_gpu(tiny, batch, name, weights):
    generator = tiny(name, lora=True, dtype=weights).train().cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda", torch.bfloat16):
            low = flat_gradient(generator, batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert F.cosine_similarity(low, flat_gradient(generator.float(), batch), dim=0) > 0.97


@pytest.mark.parametrize("name", ["flan", "bart", "llama"])
@pytest.mark.parametrize("method", ["greedy", "beam", "topk", "nucleus", "contrastive"])
def test_eager_and_captured_searches_equal_the_cpus(tiny, requests, name, method):
    generator = tiny(name, eager_to_end=4, lora=True)
    options = SearchOptions(
        method, 3, 33, 50, block_ngram=2, context_block_ngram=2, top_k=4, force_question=True
    )

    def best(part=slice(None)):
        return [each[0].tokens for each in search(generator, requests[part], options)]

    expected = best()
    generator.cuda()
    assert best() == expected
    prepare_for_inference(generator)
    for part in (slice(0, 2), slice(None), slice(3, 4), slice(None)):
        assert best(part) == expected[part]
    assert name == "llama" or len(generator._spare_workspaces[0].graphs) >= 2


@pytest.mark.parametrize("name", ["flan", "blenderbot"])
def test_captured_bfloat16_scores_are_the_models_own(tiny, requests, name):
    generator = tiny(name, eager_to_end=9, dtype=torch.bfloat16).cuda()
    prepare_for_inference(generator)
    options = SearchOptions("beam", beam_size=10, min_length=8, length_penalty=0)
    for request, (best, *_) in zip(requests, search(generator, requests, options), strict=True):
        scored = generator([request.prompt], [(*best.tokens, 2)])
        expected = -F.cross_entropy(scored.logits, scored.tokens, reduction="sum").item()
        assert best.score == pytest.approx(expected, rel=0.03)


@pytest.fixture
def shaped_like_3b(tiny_tokenizer):
    """Random bfloat16 weights in BlenderBot 3B's shape, on the GPU, with the memory gauge reset."""
    if torch.cuda.get_device_properties(0).total_memory < 15 * GIGABYTE:
        pytest.skip("needs a 16 GB GPU")
    sides = {
        f"{side}_{name}": value
        for side, layers in {"encoder": 2, "decoder": 24}.items()
        for name, value in {"layers": layers, "attention_heads": 32, "ffn_dim": 10240}.items()
    }
    config = transformers.BlenderbotConfig(
        vocab_size=8008, d_model=2560, max_position_embeddings=128, **sides
    )
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    with torch.device("cuda"), torch.no_grad():
        model = empty_model(config, torch.bfloat16)
        for weight in model.parameters():
            if weight.ndim == 2:
                weight.normal_(std=0.02)
            else:
                weight.fill_(0.5)
    assert model.num_parameters() > 2.6e9
    return build_generator(Backbone(model, tiny_tokenizer, conventions_of(config, tiny_tokenizer)))


def test_the_3b_shape_chats_in_8_gb(shaped_like_3b, tokens):
    prepare_for_inference(shaped_like_3b)
    request = Request(tuple(tokens(128) for _ in range(30)))
    options = SearchOptions("beam", beam_size=10, min_length=127, max_length=128, block_ngram=3)
    for passages in (9, 30):
        (found,) = search(shaped_like_3b, [replace(request, prompt=request.prompt[:passages])], options)
        assert len(found[0].tokens) == 127
        assert -1e4 < found[0].score < 0
    peak = torch.cuda.max_memory_allocated() / GIGABYTE
    print(f"3B chat: {peak:.2f} GB")
    assert peak < 7.5  # CUDA itself needs about half a gigabyte.


def test_the_3b_shape_fine_tunes_in_16_gb(shaped_like_3b, tokens):
    generator = shaped_like_3b
    add_lora(generator.model, rank=16)
    generator.train().checkpoint_activations = True
    optimizer = torch.optim.AdamW([weight for weight in generator.parameters() if weight.requires_grad], 1e-4)
    prompts, targets = [], []
    for _ in range(8):  # The paper's batch: 8 replies, each under 5 positive and 5 negative inputs.
        common, target = tuple(tokens(128) for _ in range(8)), tokens(32)
        prompts += [(*common, tokens(128)) for _ in range(10)]
        targets += [target] * 10
    losses = []
    for _ in range(3):
        with torch.autocast("cuda", torch.bfloat16):
            scored = generator(prompts, targets)
        loss = F.cross_entropy(scored.logits, scored.tokens)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    peak = torch.cuda.max_memory_allocated() / GIGABYTE
    print(f"3B fine-tuning: {peak:.2f} GB")
    assert losses[-1] < losses[0]
    assert peak < 15
