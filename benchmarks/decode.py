"""One reply (beam 10, 24 tokens) over 9 and 30 passages of 128 tokens, all on the same random weights."""

import argparse
import random
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ctranslate2_peer
import stock
import torch
from parlai.core.message import Message
from timing import peak_gigabytes, progress, read_bandwidth, reset_peak_memory, seconds
from transformers import GenerationConfig
from transformers.modeling_outputs import BaseModelOutput

from parlai_nrq.errors import NrqError
from parlai_nrq.generation.generator import Generator, build_generator
from parlai_nrq.generation.search import Request, SearchOptions, search
from parlai_nrq.generation.speed import prepare_for_inference

FEW, MANY = 9, 30  # Passages.
PASSAGE_TOKENS, STEPS = 128, 24
OPTIONS = SearchOptions(
    "beam", beam_size=10, min_length=STEPS, max_length=STEPS, block_ngram=3, context_block_ngram=3
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    stock.add_arguments(parser, default_shape="medium")
    parser.add_argument(
        "--float16-file",
        action="store_true",
        help="round the weights to float16, as in BlenderBot's files; a CPU still computes in float32",
    )
    parser.add_argument("--no-ctranslate2", action="store_true", help="it is always left out on cuda")


def run(args: argparse.Namespace) -> dict[str, Any]:
    device = torch.device(args.device)
    times: dict[str, float] = {}
    report: dict[str, Any] = {"shape": stock.SHAPES[args.shape], "seconds": times, "peak_gigabytes": {}}
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        generator, requests, replies = time_parlai(args, Path(folder), report)
        times[f"transformers_{FEW}"] = time_transformers(generator, requests[FEW])
        if device.type == "cpu" and not args.no_ctranslate2:
            report["ctranslate2"] = time_ctranslate2(generator, requests[FEW], replies[FEW], Path(folder))
            times["ctranslate2_step"] = min(report["ctranslate2"].values())

    progress("Timing parlai_nrq")
    step_bytes = bytes_per_step(generator, FEW * PASSAGE_TOKENS)
    prepare_for_inference(generator)
    generator.passage_cache = None  # Or the repeats would not encode.
    reset_peak_memory(device)
    report["same_tokens_as_parlai"] = {}
    for count, request in requests.items():
        reply = partial(search, generator, [request], OPTIONS)
        report["same_tokens_as_parlai"][count] = reply()[0][0].tokens == replies[count]
        times[f"ours_{count}"] = seconds(reply, budget=12)
    report["peak_gigabytes"]["ours"] = peak_gigabytes(device)
    decode = partial(search, generator, [requests[FEW]], encoding=generator.encode([requests[FEW].prompt]))
    times[f"ours_{FEW}_encoded"] = seconds(partial(decode, OPTIONS))
    first_step = seconds(partial(decode, replace(OPTIONS, max_length=1)))
    times["ours_step"] = (times[f"ours_{FEW}_encoded"] - first_step) / (STEPS - 1)
    times["bandwidth_floor_step"] = step_bytes / read_bandwidth(device)

    pairs = {
        f"parlai_{FEW}": f"ours_{FEW}",
        f"parlai_{MANY}": f"ours_{MANY}",
        f"transformers_{FEW}": f"ours_{FEW}_encoded",
        "ctranslate2_step": "ours_step",
    }
    return {
        "ratios": {peer: times[peer] / times[ours] for peer, ours in pairs.items() if peer in times},
        **report,
    }


def time_parlai(
    args: argparse.Namespace, folder: Path, report: dict[str, Any]
) -> tuple[Generator, dict[int, Request], dict[int, tuple[int, ...]]]:
    """Time stock Fusion-in-Decoder. Return its weights, its very inputs and its replies, for the others."""
    progress("Timing stock ParlAI")
    device, words, rng = torch.device(args.device), stock.invented_words(6000), random.Random(0)
    agent = stock.build_agent(
        folder,
        words,
        stock.FID,
        datatype="valid",
        n_docs=MANY,
        inference="beam",
        beam_size=OPTIONS.beam_size,
        beam_min_length=STEPS,
        beam_block_ngram=OPTIONS.block_ngram,
        beam_context_block_ngram=OPTIONS.context_block_ngram,
        **stock.SHAPES[args.shape],
        **stock.hardware(args),
    )
    agent.model.eval()
    if args.float16_file:
        for weight in agent.model.parameters():
            weight.copy_(weight.half())

    def timed_reply(count: int, steps: int) -> tuple[float, Request, tuple[int, ...]]:
        # Half a passage of context and over half of fact, so that ParlAI fills each passage and pads none.
        text, *facts = (" ".join(rng.choices(words, k=PASSAGE_TOKENS // 2 + 1)) for _ in range(count + 1))
        agent.model.retriever.n_docs = count
        agent.reset()
        batch = agent.batchify([agent.observe(Message(text=text, personas=facts, episode_done=True))]).to(
            device
        )
        found = []
        with stock.recorded_passages(agent) as passages:
            elapsed = seconds(lambda: found.append(agent._generate(batch, OPTIONS.beam_size, steps)))
        if [len(passage) for passage in passages] != [PASSAGE_TOKENS] * count * len(found):
            raise NrqError("Stock ParlAI padded its input, so the times would not compare.")
        ((best, _, _),), (beam,) = found[0]
        return elapsed, Request(tuple(passages[:count]), beam.context), tuple(best[1:-1].tolist())

    timed_reply(1, steps=2)  # Warm up.
    reset_peak_memory(device)
    requests, replies = {}, {}
    for count in (FEW, MANY):
        report["seconds"][f"parlai_{count}"], requests[count], replies[count] = timed_reply(count, STEPS)
    report["peak_gigabytes"]["parlai"] = peak_gigabytes(device)
    return build_generator(stock.as_backbone(agent, folder)), requests, replies


def time_transformers(generator: Generator, request: Request) -> float:
    progress("Timing transformers")
    encoding, backbone = generator.encode([request.prompt]), generator.backbone
    assert encoding

    def generate(memory: torch.Tensor, steps: int) -> None:
        settings = GenerationConfig(
            num_beams=OPTIONS.beam_size,
            min_new_tokens=steps,
            max_new_tokens=steps,
            no_repeat_ngram_size=OPTIONS.block_ngram,
            encoder_no_repeat_ngram_size=0,
            decoder_start_token_id=backbone.decoder_start[0],
            eos_token_id=backbone.end_id,
            pad_token_id=backbone.pad_id,
        )
        generator.model.generate(encoder_outputs=BaseModelOutput(memory[None]), generation_config=settings)

    generate(encoding.states[:PASSAGE_TOKENS], steps=2)  # Warm up.
    return seconds(partial(generate, encoding.states, STEPS))


def time_ctranslate2(
    generator: Generator, request: Request, reply: tuple[int, ...], folder: Path
) -> dict[str, float]:
    """A step's time under each of CTranslate2's settings."""
    progress("Timing CTranslate2")
    folder /= "ctranslate2"
    ctranslate2_peer.export(generator.model, folder, FEW * PASSAGE_TOKENS)
    results = ctranslate2_peer.time_settings(
        folder, passages=request.prompt, reply=reply, beams=OPTIONS.beam_size, steps=STEPS
    )
    scored = generator([request.prompt[:1]], [(*reply, generator.backbone.end_id)])
    expected = -torch.nn.functional.cross_entropy(scored.logits, scored.tokens, reduction="sum").item()
    if any(abs(result["log_probability"] - expected) > 0.01 for result in results.values()):
        raise NrqError("CTranslate2 scores a reply differently, so it is not running the same model.")
    return {name: result["step"] for name, result in results.items()}


def bytes_per_step(generator: Generator, memory_tokens: int) -> int:
    """What any step must read: the decoder's weights but the memory's projections, and the memory's cache."""
    config, decoder = generator.model.config, generator.model.model.decoder
    skipped = ("encoder_attn.k_proj", "encoder_attn.v_proj", "embed_positions")
    weights = sum(
        w.numel() for name, w in decoder.named_parameters() if not any(part in name for part in skipped)
    )
    cache = 2 * config.decoder_layers * memory_tokens * config.d_model
    return (weights + cache) * generator.model.dtype.itemsize
