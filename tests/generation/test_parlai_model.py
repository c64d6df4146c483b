"""Our reading of ParlAI's model files, against stock ParlAI's own agents."""

import json
import shutil
from pathlib import Path

import pytest
import stock
import torch

from parlai_nrq.errors import NrqError
from parlai_nrq.generation.backbone import load_backbone
from parlai_nrq.generation.generator import build_generator
from parlai_nrq.generation.search import Request, SearchOptions, search
from parlai_nrq.generation.speed import prepare_for_inference

FACTS = ["your persona: I teach maths.", "partner's persona: I have two dogs.", "your persona: I like tea."]
TEXTS = [
    *FACTS,
    "Hello! How was your week?",
    "Où est le café? 😀  It's a\\n\ttab\nand 1,000 more.",
    "What a day.",
]
VARIANTS = {
    "3B": {},
    "400M": {"generation_model": "bart"},
    "400M with BART's norms": {"generation_model": "bart", "variant": "bart"},
    "transformer/generator": {"model": "transformer/generator"},
    "bart": {"model": "bart", "variant": "bart"},
}


def saved_agent(folder, **options):
    agent = stock.build_agent(folder, TEXTS, **options)
    with torch.no_grad():
        for name, weight in agent.model.named_parameters():
            if weight.ndim == 1:
                weight.add_(torch.randn_like(weight), alpha=0.1)
            elif "lin" in name:
                weight.mul_(2)  # Or the tied embeddings only repeat the last token.
    return agent, stock.save(agent, folder / "model")


def message(text=TEXTS[3], **fields):
    return {"text": text, "personas": FACTS, "episode_done": True, **fields}


def assert_same_ids_and_logits(agent, model_file):
    generator = build_generator(load_backbone(model_file))
    backbone = generator.backbone
    for text in TEXTS:
        ids, offsets = backbone.encode_with_offsets(text)
        assert ids == agent.dict.txt2vec(text)
        assert backbone.decode(ids) == text
        assert (offsets[0][0], offsets[-1][1]) == (0, len(text))

    observed = agent.observe(message(eval_labels=[TEXTS[4]]))
    framed = (*backbone.passage_prefix, *backbone.encode(TEXTS[3]), *backbone.passage_suffix)
    assert framed == tuple(observed["text_vec"].tolist())
    batch = agent.batchify([observed])
    with stock.recorded_passages(agent) as passages:
        expected = agent.model.eval()(*agent._model_input(batch), ys=batch.label_vec)[0][0]
    assert len(passages) == 1 or any("two dogs" in backbone.decode(passage) for passage in passages)
    target = [*backbone.encode(TEXTS[4]), backbone.end_id]
    logits = generator([tuple(passages)], [target]).logits
    torch.testing.assert_close(logits.softmax(1), expected[-len(target) :].softmax(1), atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(logits[:, 2:], expected[-len(target) :, 2:], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_stock_model_file_gives_the_same_ids_and_logits(tmp_path, variant):
    assert_same_ids_and_logits(*saved_agent(tmp_path, **VARIANTS[variant]))


def test_the_real_3b_vocabulary_and_options(tmp_path, shared_data):
    real = shared_data / "nrq_paper" / "bb2_3b"
    for part in real.glob("model.dict*"):
        shutil.copyfile(part, tmp_path / part.name)
    opt = json.loads((real / "model.opt").read_text())
    names = (
        "variant",
        "activation",
        "embeddings_scale",
        "delimiter",
        "bpe_add_prefix_space",
        "force_fp16_tokens",
    )
    dictionary = f"{tmp_path}/model.dict"
    agent, model_file = saved_agent(
        tmp_path,
        dict_file=dictionary,
        bpe_vocab=f"{dictionary}-vocab.json",
        bpe_merge=f"{dictionary}-merges.txt",
        **{name: opt[name] for name in names if opt[name] is not None},
    )
    Path(f"{model_file}.opt").write_text(json.dumps(opt | stock.shape(32, 2, 2, 4)))
    assert len(agent.dict) == 8008
    assert_same_ids_and_logits(agent, model_file)


@pytest.mark.parametrize("variant", ["3B", "400M"])
@pytest.mark.parametrize(
    ("method", "beam_size", "min_length", "ngram", "eager_to_end"),
    [("beam", 10, 20, 3, 2.5), ("beam", 3, 0, 2, 2.5), ("beam", 4, 5, 1, 0), ("greedy", 1, 0, 2, 1)],
)
def test_search_returns_stock_parlais_tokens(
    tmp_path, variant, method, beam_size, min_length, ngram, eager_to_end
):
    (block_list := tmp_path / "block_list.txt").write_text("tea\ntwo dogs\n")
    agent, model_file = saved_agent(
        tmp_path,
        inference=method,
        beam_size=beam_size,
        beam_min_length=min_length,
        beam_block_ngram=ngram,
        beam_context_block_ngram=ngram + 1,
        beam_block_list_filename=str(block_list),
        temperature=0.8,
        **VARIANTS[variant],
    )
    with torch.no_grad():
        end = agent.model.eval().embeddings.weight[agent.END_IDX]
        agent.model.seq2seq_decoder.norm_embeddings.bias += eager_to_end * end / end.dot(end)
    generator = build_generator(load_backbone(stock.save(agent, model_file)))
    prepare_for_inference(generator)
    blocked = [phrase for _, phrases in agent.beam_block_list.items() for phrase in phrases]

    requests, expected = [], []
    for text in TEXTS[3:]:
        agent.reset()
        batch = agent.batchify([agent.observe(message(text))])
        with stock.recorded_passages(agent) as passages, torch.no_grad():
            _, (beam,) = agent._generate(batch, beam_size, 30)
        expected.append(
            [(tuple(ids[1:-1].tolist()), float(score)) for ids, score, _ in beam.get_rescored_finished()]
        )
        requests.append(Request(tuple(passages), beam.context, blocked))
    options = SearchOptions(method, beam_size, min_length, 30, ngram, ngram + 1, temperature=0.8)
    for ours, theirs in zip(search(generator, requests, options), expected, strict=True):
        assert [h.tokens for h in ours] == [tokens for tokens, _ in theirs]
        assert [h.score for h in ours] == pytest.approx([score for _, score in theirs], abs=1e-3)


def test_a_float16_file_runs_on_the_cpu(tmp_path):
    agent, model_file = saved_agent(tmp_path)
    row = [((5, 6, 7),)], [(8, 9, 2)]
    exact = build_generator(load_backbone(model_file))(*row).logits
    agent.model.half()
    generator = build_generator(load_backbone(stock.save(agent, model_file)))
    assert generator.model.dtype == torch.float32
    torch.testing.assert_close(generator(*row).logits, exact, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (".opt", r"model\.opt: a ParlAI model needs its options file"),
        (".dict", r"model\.dict: the model's dictionary cannot be read"),
        (".dict-merges.txt", r"merges\.txt: the model's dictionary cannot be read"),
        ({"variant": "xlm"}, "has --variant xlm"),
        ({"dict_tokenizer": "re"}, "has --dict-tokenizer re"),
        ({"n_decoder_layers": 3}, r"does not match its \.opt, at model\.decoder\.layers\.2"),
        ({"ffn_size": 8}, r"does not match its \.opt, at .*fc1"),
        ({"output_scaling": 0.5}, "has output_scaling"),
    ],
)
def test_a_damaged_or_unsupported_file_is_refused(tmp_path, damage, cause):
    agent, model_file = saved_agent(tmp_path, model="transformer/generator")
    if isinstance(damage, str):
        Path(f"{model_file}{damage}").unlink()
    else:
        Path(f"{model_file}.opt").write_text(json.dumps(agent.opt | damage))
    with pytest.raises(NrqError, match=cause):
        load_backbone(model_file)
