import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import ResNetConfig, ResNetForImageClassification

from parlai_nrq.errors import InputError
from parlai_nrq.guesswhat import photos
from parlai_nrq.guesswhat.games import read_games
from parlai_nrq.guesswhat.scenes import read_scenes
from parlai_nrq.guesswhat.vectors import SUMMARY_SIZE, ImageVectors, read_cache
from parlai_nrq.scripts.guesswhat_features import Features


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resnet")
    config = ResNetConfig(embedding_size=4, hidden_sizes=[8, 120], depths=[1, 1])
    ResNetForImageClassification(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def album(tmp_path):
    folder = tmp_path / "album"
    folder.mkdir()
    for number, (name, mode) in enumerate([("a.JPG", "L"), ("b.png", "RGBA"), ("street.jpg", "RGB")]):
        Image.new("RGB", (40, 30), (90 * number, 50, 0)).convert(mode).save(folder / name)
    return folder


def test_the_summary_counts_categories_and_places_and_fills_the_vector(record, write):
    [vector] = ImageVectors(SUMMARY_SIZE + 10)([read_games(write(record))[0].scene]).expm1().round()
    counts = {int(slot): int(vector[slot]) for slot in vector.nonzero()}
    assert counts == {3: 2, 18: 1, 91 + 5: 1, 91 + 6: 1, 91 + 7: 1, SUMMARY_SIZE + 3: 2}


def test_pixels_are_the_normalised_centre(tmp_path):
    photo = Image.new("RGB", (900, 300), "black")
    photo.paste("white", (310, 10, 590, 290))
    photo.save(tmp_path / "wide.png")
    pixels = photos.load_pixels(tmp_path / "wide.png")
    np.testing.assert_allclose(pixels, np.broadcast_to([2.2489, 2.4286, 2.64], (224, 224, 3)), atol=1e-3)


def test_a_stopped_run_goes_on_from_its_last_shard(resnet, album, tmp_path, monkeypatch):
    found = photos.find_photos([album])
    photos.cache_vectors(found, tmp_path / "whole", resnet)
    monkeypatch.setattr(photos, "PHOTOS_PER_SHARD", 1)
    photos.cache_vectors(found[:2], tmp_path / "parts", resnet)
    assert photos.cache_vectors(found, tmp_path / "parts", resnet) == (1, 2, [])
    torch.testing.assert_close(read_cache(tmp_path / "parts")[1], read_cache(tmp_path / "whole")[1])
    with pytest.raises(InputError, match="holds vectors from"):
        photos.cache_vectors(found, tmp_path / "parts", "another/resnet")


def test_the_command_caches_all_but_a_damaged_photo_and_scenes_find_theirs(
    resnet, album, tmp_path, record, write
):
    (album / "broken.jpg").write_bytes(b"not a photo")
    with pytest.raises(InputError, match=r"broken\.jpg: is not a readable photo"):
        Features._run_args([str(album), "--out", str(tmp_path / "cache"), "--backbone", resnet])
    scene = read_games(write(record))[0].scene
    without = replace(scene, image=replace(scene.image, file_name=None))
    vectors = ImageVectors(120, tmp_path / "cache")([scene, without])
    assert vectors[0].tolist() == read_cache(tmp_path / "cache")[1]["street.jpg"].tolist()
    assert torch.equal(vectors[1:], ImageVectors(120)([scene]))
    with pytest.raises(InputError, match="vectors of 120 numbers"):
        ImageVectors(2048, tmp_path / "cache")
    with pytest.raises(InputError, match="holds no photo vectors"):
        ImageVectors(2048, tmp_path / "mistyped")


def test_resnet_50_puts_a_real_photo_nearest_to_its_mirror_image(shared_data, tmp_path):
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache("microsoft/resnet-50", "config.json")
    if not isinstance(config, str):
        pytest.skip("needs microsoft/resnet-50 in the Hugging Face cache")
    folder = shared_data / "guesswhat/coco_images"
    scenes = read_scenes(folder / "instances.json.gz")[:4]
    paths = [folder / "images" / scene.image.file_name for scene in scenes]
    Image.open(paths[2]).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(tmp_path / "mirror.png")
    photos.cache_vectors([*paths, tmp_path / "mirror.png"], tmp_path / "cache", os.path.dirname(config))
    mirror = torch.from_numpy(read_cache(tmp_path / "cache")[1]["mirror.png"])
    likeness = torch.cosine_similarity(ImageVectors(2048, tmp_path / "cache")(scenes), mirror[None])
    assert likeness[2] > 0.9 > likeness[[0, 1, 3]].max()
