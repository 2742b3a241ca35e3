"""from_pretrained returns what the stock loader does, whatever it is asked."""

import gc
import json
import shutil
import sys
import threading

import devmemfs
import pytest
import safetensors.torch
import torch
import transformers
import zoo

BF16 = {"dtype": torch.bfloat16}
AutoModel = transformers.AutoModel


def same(llama, **keywords):
    """Cold, and then warm. Returns the warm one."""
    stock = llama.stock(**keywords)
    for _ in range(2):
        zoo.assert_same_model(ours := llama.ours(**keywords), stock)
    return ours


def edit(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def entries(llama):
    return len(devmemfs.list_cache(llama.cache))


def test_a_warm_load_reads_no_weights_and_a_dropped_model_holds_nothing(llama, ram, monkeypatch):
    stock, held = llama.stock(**BF16), ram.stat("held")
    llama.ours(**BF16)
    monkeypatch.setattr(transformers.modeling_utils, "safe_open", None)
    model = llama.ours(**BF16)
    zoo.assert_same_model(model, stock)
    assert ram.stat("held") > held
    del model
    gc.collect()
    assert ram.stat("held") == held


def test_the_allocators_warm_up_is_bypassed(any_device, llama):
    pytest.importorskip("accelerate")
    placed = {"device_map": any_device.torch}
    with zoo.counting_warm_ups() as warm_up:
        # With a GPU, "auto" does not mean host memory.
        other = "auto" if any_device.on_gpu == torch.cuda.is_available() else "cpu"
        for each in any_device.torch, other:
            ours = zoo.attached(llama.auto, llama.path, any_device.buffers, device_map=each)
        assert not warm_up.called
        zoo.assert_same_model(ours, llama.stock(**placed))
        assert warm_up.called


def test_the_generation_config_is_read_at_each_load(llama):
    llama.ours()
    edit(llama.path / "generation_config.json", eos_token_id=[7, 8])
    assert same(llama).generation_config.eos_token_id == [7, 8]
    assert entries(llama) == 1


def test_arguments_that_change_the_weights_get_entries_of_their_own(llama):
    for count, keywords in enumerate([{}, BF16, {"num_hidden_layers": 1}], 1):
        same(llama, **keywords)
        assert entries(llama) == count


def test_arguments_and_names_that_do_not_share_one(llama, tmp_path):
    llama.ours(**BF16)
    same(llama, dtype="bfloat16", attn_implementation="eager", use_cache=False)
    (tmp_path / "link").symlink_to(llama.path)
    zoo.attached(transformers.LlamaForCausalLM, tmp_path / "link", llama.cache, **BF16)
    assert entries(llama) == 1


def test_a_changed_config_takes_effect(llama):
    before = zoo.answers(llama.ours(), zoo.TOKENS)[0]
    rope = {"rope_type": "default", "rope_theta": 3.0}
    edit(llama.path / "config.json", rope_theta=3.0, rope_parameters=rope)
    assert not torch.equal(zoo.answers(same(llama), zoo.TOKENS)[0], before)


def test_a_key_mapping_takes_effect(llama):
    llama.ours(num_hidden_layers=1)
    same(llama, num_hidden_layers=1, key_mapping={"layers.0": "layers.9", "layers.1": "layers.0"})
    assert entries(llama) == 2


def test_missing_weights_are_initialised_afresh_and_reported(llama):
    auto, heads = transformers.AutoModelForSequenceClassification, []
    for seed in 1, 2:
        torch.manual_seed(seed)
        stock, expected = auto.from_pretrained(llama.path, output_loading_info=True)
        torch.manual_seed(seed)
        with zoo.watching() as memories:
            ours, report = devmemfs.from_pretrained(
                auto, llama.path, cache=llama.cache, output_loading_info=True
            )
        zoo.assert_same_model(ours, stock)
        assert report == expected and list(report["unexpected_keys"]) == ["lm_head.weight"]
        assert zoo.outside(ours.named_parameters(), memories) == ["score.weight"]
        heads.append(ours.score.weight)
    assert not torch.equal(*heads) and entries(llama) == 1


def test_a_variant_and_a_subfolder_are_honoured(llama, tmp_path):
    zoo.perturbed(llama.stock()).save_pretrained(llama.path, variant="other")
    zoo.save("llama", llama.path / "below", seed=1)
    choices = {}, {"variant": "other"}, {"subfolder": "below"}
    sums = {same(llama, **keywords).lm_head.weight.sum().item() for keywords in choices}
    assert len(sums) == 3


def test_a_repo_id_is_found_in_the_hugging_face_cache(llama, tmp_path):
    repository, models = tmp_path / "hub/models--someone--llama", []
    (repository / "refs").mkdir(parents=True)
    (repository / "blobs").mkdir()
    for seed, revision in enumerate(["main", "older"]):
        snapshot = repository / "snapshots" / (str(seed) * 40)
        zoo.save("llama", snapshot, seed)
        (repository / "refs" / revision).write_text(snapshot.name)
        for file in list(snapshot.iterdir()):
            blob = file.rename(repository / "blobs" / f"{seed}{file.name.encode().hex()}")
            file.symlink_to(f"../../blobs/{blob.name}")
        where = {"cache_dir": tmp_path / "hub", "revision": revision, **BF16}
        models.append(zoo.attached(llama.auto, "someone/llama", llama.cache, **where))
        zoo.assert_same_model(models[-1], llama.auto.from_pretrained("someone/llama", **where))
    assert not torch.equal(*(model.lm_head.weight for model in models))


def test_a_pickled_source_keeps_its_aliases_and_strides_and_its_entry_is_safetensors(llama):
    state = llama.stock().state_dict()
    state = {name: tensor.clone() for name, tensor in state.items()}
    first, second = (f"model.layers.{n}.mlp.up_proj.weight" for n in (0, 1))
    wide = torch.rand(48, 40)
    state[first], state[second] = wide[:, :32], wide[:, 8:]
    state["lm_head.weight"] = torch.rand(32, 99).T
    for path in llama.path.glob("model*"):
        path.unlink()
    torch.save(state, llama.path / "pytorch_model.bin")

    def distance(model):
        return model.get_parameter(second).data_ptr() - model.get_parameter(first).data_ptr()

    ours, stock = same(llama), llama.stock()
    # transformers 4 makes each tensor contiguous.
    if not stock.lm_head.weight.is_contiguous():
        assert distance(ours) == distance(stock) == 32
    (entry,) = devmemfs.list_cache(llama.cache)
    assert list(safetensors.torch.load_file(entry.path)) == ["blocks"]


def test_a_converted_model_saves_as_stock_does(ram, tmp_path):
    auto = zoo.save("mixtral", tmp_path / "source")
    zoo.attached(auto, tmp_path / "source", ram.buffers)
    zoo.attached(auto, tmp_path / "source", ram.buffers).save_pretrained(tmp_path / "ours")
    auto.from_pretrained(tmp_path / "source").save_pretrained(tmp_path / "stock")
    ours, stock = ((tmp_path / name / "model.safetensors") for name in ("ours", "stock"))
    assert ours.read_bytes() == stock.read_bytes()


def test_a_source_on_the_device_that_needs_no_change_is_used_in_place(any_device, tmp_path):
    source, cache = any_device.buffers / "gpt2", any_device.buffers / "cache"
    auto = zoo.save("gpt2", any_device.store / "gpt2")
    # Equal bytes in two tensors must not make them one.
    tensors = safetensors.torch.load_file(any_device.store / "gpt2/model.safetensors")
    tensors["transformer.h.1.ln_1.bias"] = tensors["transformer.h.0.ln_1.bias"].clone()
    devmemfs.save_file(tensors, source / "model.safetensors", {"format": "pt"})
    size = (source / "model.safetensors").stat().st_size
    for keywords, is_in_place in ({}, True), (BF16, False):
        stock = auto.from_pretrained(source, **keywords).to(any_device.torch)
        for _ in range(2):
            zoo.assert_same_model(ours := zoo.attached(auto, source, cache, **keywords), stock)
        assert len({p.data_ptr() for p in ours.parameters()}) == len(list(ours.parameters()))
        assert (devmemfs.list_cache(cache)[-1].size < size / 10) == is_in_place


def test_a_load_in_another_thread_or_afterwards_is_stock(llama):
    class Meanwhile:
        @staticmethod
        def from_pretrained(path):
            thread = threading.Thread(target=llama.stock, kwargs=BF16)
            thread.start()
            thread.join()
            return llama.stock()

    zoo.attached(Meanwhile, llama.path, llama.cache)
    llama.stock(**BF16)
    assert [entry.dtype for entry in devmemfs.list_cache(llama.cache)] == ["float32"]


def test_the_cache_is_named_by_the_environment(llama, monkeypatch):
    monkeypatch.setenv("DEVMEMFS_CACHE", str(llama.cache))
    zoo.attached(llama.auto, llama.path, None)
    assert len(devmemfs.list_cache()) == 1


@pytest.mark.parametrize("is_named", [False, True])
def test_with_no_mount_it_warns_once_and_is_stock(llama, tmp_path, monkeypatch, is_named):
    monkeypatch.delenv("DEVMEMFS_CACHE", raising=False)
    cache = tmp_path / "plain" if is_named else None
    with pytest.warns(devmemfs.FallbackWarning) as caught:
        for _ in range(2):
            ours = devmemfs.from_pretrained(llama.auto, llama.path, cache=cache)
    (warning,) = (each for each in caught if each.category is devmemfs.FallbackWarning)
    assert ("not on a devmemfs mount" if is_named else "DEVMEMFS_CACHE") in str(warning.message)
    assert warning.filename == __file__ and not (tmp_path / "plain").exists()
    zoo.assert_same_model(ours, llama.stock())


def falls_back(llama, reason, cls=None, **keywords):
    cls = cls or llama.auto
    torch.manual_seed(1)
    with pytest.warns(devmemfs.FallbackWarning, match=reason):
        ours = devmemfs.from_pretrained(cls, llama.path, cache=llama.cache, **keywords)
    torch.manual_seed(1)
    stock = cls.from_pretrained(llama.path, **keywords)
    assert not list(llama.cache.glob("*"))
    return ours, stock


def test_remote_code_falls_back(llama, tmp_path, monkeypatch):
    code = "import transformers\nclass Own(transformers.LlamaModel):\n    pass\n"
    (llama.path / "own.py").write_text(code)
    edit(llama.path / "config.json", auto_map={"AutoModel": "own.Own"})
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path))
    monkeypatch.setattr(AutoModel, "register", lambda *arguments, **keywords: None)
    zoo.assert_same_model(*falls_back(llama, r"own\.Own is not", AutoModel, trust_remote_code=True))


def test_a_quantised_model_falls_back(llama):
    pytest.importorskip("accelerate")
    edit(llama.path / "config.json", quantization_config={"quant_method": "mxfp4", "dequantize": 1})
    ours, stock = falls_back(llama, "quantised")
    assert torch.equal(ours.lm_head.weight, stock.lm_head.weight)


def test_an_unknown_release_falls_back(llama, monkeypatch):
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "5.170.0")
    zoo.assert_same_model(*falls_back(llama, "5.170.0 is not a known release"))


def test_mismatched_shapes_fall_back(llama):
    zoo.assert_same_model(*falls_back(llama, "shapes", vocab_size=50, ignore_mismatched_sizes=True))


def test_a_device_map_that_names_another_device_falls_back(llama):
    pytest.importorskip("accelerate")
    ours, stock = falls_back(llama, "asks for .*meta.*host memory", device_map="meta")
    assert ours.device == stock.device


def test_a_full_device_falls_back(llama, mounted):
    buffers = mounted("size=2M")
    (buffers / "ballast").write_bytes(bytes(2**21 - 2**15))
    llama.cache = buffers / "cache"
    zoo.assert_same_model(*falls_back(llama, "Errno 28"))


def test_a_bad_checkpoint_raises_the_frameworks_error_and_leaves_nothing(llama):
    shard = max(llama.path.glob("*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(safetensors.SafetensorError):
        llama.ours()
    assert not list(llama.cache.iterdir())
    shutil.rmtree(llama.path)
    with pytest.raises((OSError, ValueError)) as expected:
        llama.stock()
    with pytest.raises(expected.type):
        llama.ours()


def test_bad_arguments_are_named(llama):
    with pytest.raises(TypeError, match="not a class with from_pretrained"):
        devmemfs.from_pretrained(llama.path, llama.auto)
    with pytest.raises(TypeError, match="private is"):
        llama.ours(private=[1])
    with pytest.raises(ValueError, match="'lm_hed'"):
        llama.ours(private=["lm_hed"])
    with pytest.raises(devmemfs.FallbackWarning, match="no model"):
        zoo.attached(transformers.AutoConfig, llama.path, llama.cache)
