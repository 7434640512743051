"""Sentence models other than the default."""

import json
import shutil
import subprocess
import sys

import httpx
import huggingface_hub
import numpy as np
import pytest
from huggingface_hub.errors import HfHubHTTPError

from swarmgate.config import schema
from swarmgate.mesh.listings import Profile, Skill
from swarmgate.mesh.matching.matcher import Matcher
from swarmgate.semantic.embedder import Embedder, EmbedderUnavailable
from swarmgate.semantic.model_files import DEFAULT_REPOSITORY, model_files
from tests.support.tiny_models import INT32, write_model


def embedder_of(section, **more):
    return Embedder(schema.Embedder(**section, **more))


def similarity(embedder, one, other):
    first, second = embedder.embed([one, other])
    return float(first @ second)


def matcher_of(embedder, **descriptions):
    matcher = Matcher(embedder)
    for name, description in descriptions.items():
        matcher.set_profile(name, Profile("", description, [Skill(name)]))
    return matcher


@pytest.mark.parametrize(
    "shape",
    [
        {"dimensions": 1024, "inputs": ("attention_mask", "token_type_ids")},
        {"dimensions": 200, "inputs": (), "id_type": INT32, "file": "model.onnx"},
        {"dimensions": 384, "pools": True},
        {"dimensions": 384, "common": 2.0},  # Any two words are 0.8 alike.
    ],
)
async def test_a_model_of_any_shape_routes_and_refuses(tmp_path, shape):
    matcher = matcher_of(embedder_of(write_model(tmp_path, **shape)), review="code bug", translate="french text")
    matches = await matcher.match("Review this code")
    assert [name for name, match in matches.items() if match.fits] == ["review"]
    for off_topic in ("pizza", "words that it does not know", " "):
        assert await matcher.match(off_topic) == {}


@pytest.mark.parametrize(
    "stated", [{"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, {"pooling_mode": "cls"}]
)
def test_a_models_own_pooling_applies_unless_the_config_names_one(tmp_path, stated):
    section = write_model(tmp_path)
    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps(stated))
    assert similarity(embedder_of(section), "code rain", "code") == pytest.approx(1)
    assert similarity(embedder_of(section, pooling="last"), "code rain", "rain") == pytest.approx(1)


def test_a_models_own_length_applies(tmp_path):
    section = write_model(tmp_path)
    (tmp_path / "sentence_bert_config.json").write_text('{"max_seq_length": 2}')
    (tmp_path / "tokenizer_config.json").write_text('{"model_max_length": 1e30}')
    assert similarity(embedder_of(section), "code bug rain rain", "code bug") == pytest.approx(1)


def test_the_prefix_comes_before_each_text(tmp_path):
    embedder = embedder_of(write_model(tmp_path), prefix="query ", pooling="cls")
    assert np.array_equal(*embedder.embed(["code", "rain"]))


def test_a_space_follows_a_models_content_and_not_its_place(tmp_path, embedder):
    def space(section, **more):
        loaded = embedder_of(section, **more)
        loaded.embed(["code"])
        return loaded.space

    first = space(write_model(tmp_path / "a"))
    assert space(write_model(tmp_path / "b")) == first
    assert space(write_model(tmp_path / "b"), pooling="max") != first
    assert space(write_model(tmp_path / "b", seed=1)) != first
    default = model_files(schema.Embedder())
    shutil.copy(default.onnx, tmp_path / "model_quantized.onnx")
    shutil.copy(default.tokenizer, tmp_path)
    assert space({"folder": str(tmp_path)}) == embedder.space


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (shutil.rmtree, "there is no such folder"),
        (lambda folder: shutil.rmtree(folder / "onnx"), "Export the model to ONNX"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "it has no tokenizer.json"),
        (lambda folder: (folder / "onnx/model.onnx").write_text("a pointer"), "model.onnx failed"),
        (lambda folder: (folder / "config.json").write_text("{"), "its config.json is not a JSON object"),
        (lambda folder: write_model(folder, inputs=["pixel_values"]), "it needs the input pixel_values"),
    ],
)
def test_a_folder_without_a_usable_model_says_why(tmp_path, spoil, message):
    section = write_model(tmp_path / "model")
    spoil(tmp_path / "model")
    with pytest.raises(EmbedderUnavailable, match=message):
        embedder_of(section).embed(["code"])


class FolderHub:
    """Stands for the hub's client, with one model, `team/tiny`."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.downloaded = []
        self.listings = 0
        monkeypatch.setattr(huggingface_hub, "list_repo_files", self.list_files)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, file: self.downloaded.append(file))
        monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", self.cached)

    def list_files(self, name):
        self.listings += 1
        if name != "team/tiny":
            raise HfHubHTTPError("", response=httpx.Response(404, request=httpx.Request("GET", "http://127.0.0.1")))
        return [str(path.relative_to(self.folder)) for path in self.folder.rglob("*")]

    def cached(self, _, file):
        return str(self.folder / file) if file in self.downloaded else None


def test_a_model_is_downloaded_by_name_once_and_without_its_other_files(tmp_path, monkeypatch):
    write_model(tmp_path)
    (tmp_path / "model.safetensors").touch()
    hub = FolderHub(tmp_path, monkeypatch)
    for _ in range(2):
        assert embedder_of({"model": "team/tiny"}).embed(["code"]).shape == (1, 64)
    assert hub.downloaded == ["tokenizer.json", "onnx/model.onnx"]
    assert hub.listings == 1


def test_a_wrong_name_says_so(tmp_path, monkeypatch):
    FolderHub(tmp_path, monkeypatch)
    with pytest.raises(EmbedderUnavailable, match="team/tinny could not be loaded: the model hub has no such model"):
        embedder_of({"model": "team/tinny"}).embed(["code"])


async def test_a_file_that_the_config_names_comes_from_the_real_hub(embedder):
    unquantised = embedder_of({"model": DEFAULT_REPOSITORY, "file": "onnx/model.onnx"})
    matcher = matcher_of(unquantised, weather="Gives weather forecasts", refunds="Handles refunds and returns")
    unquantised.embed(["warm up"])
    assert next(iter(await matcher.match("Will it rain in Hamburg tomorrow?"))) == "weather"
    assert next(iter(await matcher.match("I want my money back"))) == "refunds"
    assert unquantised.space != embedder.space


@pytest.mark.parametrize(
    ("section", "status", "message"),
    [
        ("{folder: model}", 0, "The embedder is model, with 64 dimensions."),
        ("{folder: nothing}", 0, "warning: embedder: nothing could not be loaded: there is no such folder."),
        ("{folder: model, model: a/b}", 1, "either `model` or `folder`"),
        ("{model: ./models/mine}", 1, "for a model on disk, use `folder`"),
    ],
)
def test_check_tries_the_model(tmp_path, section, status, message):
    write_model(tmp_path / "model")
    (tmp_path / "swarmgate.yaml").write_text(f"embedder: {section}")
    ran = subprocess.run(
        [sys.executable, "-m", "swarmgate", "check"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert message in ran.stdout + ran.stderr
    assert ran.returncode == status
