from itertools import product

import pytest
import torch
from torch.nn import functional as F

from parlai_nrq.errors import NrqError
from parlai_nrq.generation import fusion, layout
from parlai_nrq.generation.lora import merge_lora

ENCODER_DECODERS, CAUSAL = ["t5", "flan", "bart", "blenderbot"], ["llama", "windowed", "gpt2"]


def absorb(monkeypatch, absorbing):
    monkeypatch.setattr(fusion, "absorbing_pays", lambda *_: absorbing)


def gradients(generator, loss):
    trainable = [parameter for parameter in generator.parameters() if parameter.requires_grad]
    return torch.autograd.grad(loss, trainable)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *product(ENCODER_DECODERS + CAUSAL, ["full", "lora", "lora with checkpoints"]),
        *product(ENCODER_DECODERS, ["cuda layout", "absorbing", "absorbing lora with checkpoints"]),
    ],
)
def test_shared_work_gives_the_loss_and_gradients_of_separate_passes(
    tiny, batch, reference, monkeypatch, name, mode
):
    generator = tiny(name, lora="lora" in mode).train()
    expected = []
    for number, (prompt, target, flags) in enumerate(zip(*batch, strict=True)):
        kept = torch.tensor(flags or [True] * len(target))
        logits, hidden = reference(generator, prompt, target)
        expected.append((logits[kept], hidden[kept], torch.tensor(target)[kept], kept[kept] * number))
    logits, hidden, tokens, rows = map(torch.cat, zip(*expected, strict=True))

    generator.checkpoint_activations = "checkpoints" in mode
    absorb(monkeypatch, "absorbing" in mode)
    if mode == "cuda layout":
        for module in (fusion, layout):
            monkeypatch.setattr(module, "alignment", lambda device: 8)
    scored = generator(*batch)

    torch.testing.assert_close(scored[:4], (logits, hidden, tokens, rows), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(
        gradients(generator, F.cross_entropy(scored.logits, scored.tokens)),
        gradients(generator, F.cross_entropy(logits, tokens)),
        atol=1e-4,
        rtol=1e-3,
    )


@pytest.mark.parametrize("name", ["flan", "blenderbot", "llama"])
def test_rows_with_0_1_and_40_facts_get_their_solo_results(tiny, tokens, name):
    generator = tiny(name)
    prompts = [(tokens(15), *(tokens(3, 8) for _ in range(facts))) for facts in (0, 1, 40)]
    targets = [tokens(3, 9) for _ in prompts]
    solo = [generator([prompt], [target]).logits for prompt, target in zip(prompts, targets, strict=True)]
    torch.testing.assert_close(generator(prompts, targets).logits, torch.cat(solo), atol=1e-4, rtol=1e-4)


def test_a_shared_passage_is_projected_once_and_nothing_runs_past_the_last_kept_token(
    tiny, tokens, monkeypatch
):
    absorb(monkeypatch, False)
    generator = tiny("blenderbot")
    layer, seen = generator.model.model.decoder.layers[0], {}
    for name, module in {"memory": layer.encoder_attn.k_proj, "reply": layer.fc1}.items():
        module.register_forward_hook(lambda _, x, y, name=name: seen.update({name: len(y)}))
    context, target = tokens(30), tokens(20)
    keep = [position in (2, 3) for position in range(20)]
    generator([(context, tokens(5)) for _ in range(3)], [target] * 3, [keep] * 3)
    assert seen == {"memory": 30 + 3 * 5, "reply": 3 * 4}


def test_more_variants_than_one_family_holds(tiny, tokens):
    generator, context, target = tiny("flan"), tokens(300), tokens(3)
    prompts = [(context, tokens(4)) for _ in range(40)]
    solo = torch.cat([generator([prompt], [target]).logits for prompt in prompts])
    torch.testing.assert_close(generator(prompts, [target] * 40).logits, solo, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["flan", "bart", "llama"])
def test_a_batch_with_nothing_kept_still_reaches_every_weight(tiny, tokens, name):
    generator = tiny(name)
    scored = generator([(tokens(5),)], [tokens(2)], [[False, False]])
    assert len(scored.logits) == len(scored.tokens) == 0
    assert not any(gradient.any() for gradient in gradients(generator, scored.logits.sum()))


@pytest.mark.parametrize("name", ["flan", "bart", "blenderbot", "llama"])
@pytest.mark.parametrize("weights", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("absorbing", [False, True])
def test_autocast_is_close_to_full_precision(tiny, batch, monkeypatch, name, weights, absorbing):
    absorb(monkeypatch, absorbing)
    generator = tiny(name, lora=True, dtype=weights).train()
    generator.checkpoint_activations = True
    with torch.autocast("cpu", torch.bfloat16):
        scored = generator(*batch)
    low = gradients(generator, F.cross_entropy(scored.logits, scored.tokens))
    exact = generator.float()(*batch)
    high = gradients(generator, F.cross_entropy(exact.logits, exact.tokens))
    assert {scored.logits.dtype} == {gradient.dtype for gradient in low} == {torch.float32}
    flat = [torch.cat([gradient.flatten() for gradient in each]) for each in (low, high)]
    assert F.cosine_similarity(*flat, dim=0) > 0.97


def test_checkpointing_saves_activations(tiny, batch):
    generator, saved = tiny("flan").train(), {}
    for generator.checkpoint_activations in (False, True):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x, sizes=sizes: sizes.append(x.numel()), id):
            generator(*batch)
        saved[generator.checkpoint_activations] = sum(sizes)
    assert saved[True] < saved[False] / 4


@pytest.mark.parametrize("name", ["flan", "bart", "llama", "gpt2"])
def test_merging_lora_changes_no_logit_and_restores_the_names(tiny, batch, name):
    plain, generator = tiny(name), tiny(name, lora=True)
    names, untuned, tuned = list(plain.state_dict()), plain(*batch).logits, generator(*batch).logits
    assert all(("lora_" in key) == weight.requires_grad for key, weight in generator.named_parameters())
    merge_lora(generator.model)
    assert list(generator.state_dict()) == names
    assert not torch.allclose(tuned, untuned, atol=1e-2)
    torch.testing.assert_close(generator(*batch).logits, tuned, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("prompt", "target", "keep", "message"),
    [
        (((5,) * 65,), (5,), None, "passage of 65 tokens is longer than the model's 64"),
        (((5,),), (5,) * 65, None, "reply of 65 tokens"),
        (((),), (5,), None, "at least one token"),
        (((5,),), (5, 2), [[True]], "2 tokens came with 1 flags"),
    ],
)
def test_bad_rows_are_refused(tiny, prompt, target, keep, message):
    with pytest.raises(NrqError, match=message):
        tiny("blenderbot")([prompt], [target], keep)


@pytest.mark.parametrize("name", ["flan", "bart"])
def test_a_training_step_reads_no_value_back_from_its_device(tiny, batch, monkeypatch, name):
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device: False)  # It does not know "meta".
    generator = tiny(name, lora=True).train().to("meta")  # A meta tensor has no values to read.
    scored = generator(*batch)
    assert all(gradient.is_meta for gradient in gradients(generator, scored.logits.sum()))


@pytest.mark.parametrize(("reply_length", "projects"), [(3, False), (40, True)])
def test_only_a_long_reply_has_its_memory_projected(tiny, tokens, reply_length, projects):
    generator, calls = tiny("bart"), []
    generator.model.model.decoder.layers[0].encoder_attn.k_proj.register_forward_hook(
        lambda *_: calls.append(1)
    )
    generator([(tokens(60), tokens(60))], [tokens(reply_length)])
    assert bool(calls) == projects


def test_absorbing_drops_the_whole_value_with_an_attention_weight(tiny, batch, monkeypatch):
    generator, logits = tiny("bart").train(), []
    generator.model.config.attention_dropout = 1.0
    for absorbing in (False, True):
        absorb(monkeypatch, absorbing)
        logits.append(generator(*batch).logits)
    torch.testing.assert_close(*logits)
