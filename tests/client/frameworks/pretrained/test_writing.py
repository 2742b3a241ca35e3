"""Writing to shared weights: copy-on-write on `ram`, and private copies on a GPU."""

import errno
import os
from unittest import mock

import devmemfs
import pytest
import torch
import zoo
from devmemfs._library import Memory


def with_lora(model):
    peft = pytest.importorskip("peft")
    torch.manual_seed(1)
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    return peft.get_peft_model(model, config)


def test_a_lora_merge_changes_only_its_own_model(any_device, llama):
    def load(**keywords):
        return devmemfs.from_pretrained(
            llama.auto, llama.path, cache=any_device.buffers, **keywords
        )

    stock = llama.stock().to(any_device.torch)
    with zoo.watching() as memories:
        other = load()
        merged = with_lora(load(private=["[qv]_proj"] * any_device.on_gpu)).merge_and_unload()
    expected = with_lora(llama.stock().to(any_device.torch)).merge_and_unload()
    zoo.assert_same_model(merged, expected)
    assert len(zoo.outside(merged.named_parameters(), memories)) == 4 * any_device.on_gpu
    weights = [model.model.layers[0].self_attn.q_proj.weight for model in (merged, stock)]
    assert not torch.equal(*weights)
    zoo.assert_same_model(other, stock)
    zoo.assert_same_model(load(), stock)


def test_an_adapters_directory_gives_an_attached_base_with_the_adapter(llama, tmp_path):
    with_lora(llama.stock()).save_pretrained(tmp_path / "adapter")
    try:
        stock = llama.auto.from_pretrained(tmp_path / "adapter")
    except ImportError:
        pytest.skip("this transformers needs a newer peft to load an adapter")
    llama.ours()
    with zoo.watching() as memories:
        ours = devmemfs.from_pretrained(llama.auto, tmp_path / "adapter", cache=llama.cache)
    zoo.assert_same_model(ours, stock)
    copied = zoo.outside(ours.named_parameters(), memories)
    assert len(copied) == 8 and all("lora_" in name for name in copied)
    assert len(devmemfs.list_cache(llama.cache)) == 1


def test_a_step_of_training_equals_stock(llama):
    models = llama.ours(), llama.stock()
    for model in models:
        model(**zoo.TOKENS, labels=zoo.TOKENS["input_ids"]).loss.backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight.sub_(weight.grad)
    zoo.assert_same_model(*models)


def test_private_names_get_copies_that_stay_tied(any_device, tmp_path):
    auto = zoo.save("qwen2", tmp_path)
    with zoo.watching() as memories:
        names = "lm_head", "layers.1.mlp.*.weight"
        ours = devmemfs.from_pretrained(auto, tmp_path, cache=any_device.buffers, private=names)
    mlp = [f"model.layers.1.mlp.{name}_proj.weight" for name in ("gate", "up", "down")]
    assert zoo.outside(ours.named_parameters(), memories) == ["model.embed_tokens.weight", *mlp]
    zoo.assert_same_model(ours, auto.from_pretrained(tmp_path).to(any_device.torch))


def test_buffers_get_copies_where_memory_is_read_only(any_device, tmp_path):
    attach = Memory.attach

    def as_a_gpu_does(*arguments, copy_on_write=False):
        if copy_on_write:
            raise OSError(errno.EOPNOTSUPP, "no copy-on-write")
        return attach(*arguments)

    auto, device = zoo.save("resnet", tmp_path), any_device.torch
    with mock.patch.object(Memory, "attach", as_a_gpu_does):
        ours = zoo.attached(auto, tmp_path, any_device.buffers)
    stock = auto.from_pretrained(tmp_path).to(device)
    # In training, batch normalisation writes its statistics.
    for model in ours, stock:
        model.train()(torch.linspace(0, 1, 2 * 3 * 256, device=device).reshape(2, 3, 16, 16))
    torch.testing.assert_close(dict(ours.named_buffers()), dict(stock.named_buffers()))


def test_a_model_with_a_change_sleeps_is_evicted_and_wakes(any_device, llama):
    where = {"cache": any_device.buffers, "private": ["lm_head"] * any_device.on_gpu}
    ours = devmemfs.from_pretrained(llama.auto, llama.path, **where)
    models = ours, llama.stock().to(any_device.torch)
    for model in models:
        model.lm_head.weight.data[0] += 1
    devmemfs.sleep(ours)
    devmemfs.evict(any_device.buffers)
    assert os.getxattr(any_device.buffers, "user.devmem.resident") == b"0"
    devmemfs.wake(ours)
    zoo.assert_same_model(*models)


def test_a_merged_lora_survives_sleep_and_a_sleeper_refuses_to_run(any_device, llama):
    where = {"cache": any_device.buffers, "private": ["[qv]_proj"] * any_device.on_gpu}
    ours, other = (devmemfs.from_pretrained(llama.auto, llama.path, **where) for _ in range(2))
    ours, stock = with_lora(ours).merge_and_unload(), llama.stock().to(any_device.torch)
    tokens = zoo.TOKENS["input_ids"].to(any_device.torch)
    addresses = [weight.data_ptr() for weight in ours.parameters()]
    devmemfs.sleep(ours)
    with pytest.raises(RuntimeError, match="asleep"):
        ours.generate(tokens, max_new_tokens=1)
    zoo.assert_same_model(other, stock)
    devmemfs.sleep(other.state_dict())
    devmemfs.evict(any_device.buffers)
    devmemfs.wake([ours, other])
    assert [weight.data_ptr() for weight in ours.parameters()] == addresses
    assert not any(module._forward_pre_hooks for module in ours.modules())
    zoo.assert_same_model(other, stock)
    zoo.assert_same_numbers(ours(tokens).logits, with_lora(stock).merge_and_unload()(tokens).logits)


def test_a_sleeper_refuses_to_be_saved(llama, tmp_path):
    ours = llama.ours()
    devmemfs.sleep(ours)
    with pytest.raises(RuntimeError, match="asleep"):
        ours.save_pretrained(tmp_path / "saved")
    devmemfs.wake(ours)
    ours.save_pretrained(tmp_path / "saved")
    saved = type(ours).from_pretrained(tmp_path / "saved")
    assert torch.equal(saved.lm_head.weight, llama.stock().lm_head.weight.cpu())


def test_a_sleeper_that_uses_a_childs_weights_without_calling_it_refuses_to_run(llama):
    class Total(torch.nn.Module):
        def forward(self):
            return self.weights[0].sum()

    model = Total()
    model.weights = torch.nn.ParameterList([llama.ours().lm_head.weight])
    model.idle = llama.ours()
    devmemfs.sleep(model)
    with pytest.raises(RuntimeError, match="Total is asleep"):
        model()
    devmemfs.wake(model.weights)
    assert model() == llama.stock().lm_head.weight.sum() and not model._forward_pre_hooks
