"""diffusers' models and pipelines."""

import gc
from unittest import mock

import devmemfs
import pytest
import torch
import transformers
import zoo

diffusers = pytest.importorskip("diffusers")
diffusers.utils.logging.disable_progress_bar()

BF16 = {"torch_dtype": torch.bfloat16}
BLOCKS = {"block_out_channels": (8, 8), "layers_per_block": 1, "norm_num_groups": 4}


def unet():
    model = diffusers.UNet2DConditionModel(
        **BLOCKS,
        sample_size=4,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=32,
        attention_head_dim=2,
    )
    return zoo.perturbed(model)


def save_pipeline(directory):
    torch.manual_seed(0)
    coders = {
        "down_block_types": ("DownEncoderBlock2D",) * 2,
        "up_block_types": ("UpDecoderBlock2D",) * 2,
    }
    diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(**BLOCKS, **coders),
        text_encoder=transformers.CLIPTextModel(transformers.CLIPTextConfig(**zoo.TEXT)),
        tokenizer=None,
        unet=unet(),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(directory, variant="ema")


@torch.no_grad()
def draw(pipeline):
    pipeline.set_progress_bar_config(disable=True)
    prompt = pipeline.text_encoder(zoo.TOKENS["input_ids"].to(pipeline.device))[0]
    settings = {"num_inference_steps": 2, "guidance_scale": 1, "output_type": "pt"}
    return pipeline(prompt_embeds=prompt, generator=torch.manual_seed(0), **settings).images


def test_a_pipeline_draws_the_stock_image(any_device, tmp_path, monkeypatch):
    # Without this name, which transformers 5 has dropped, diffusers 0.35 imports no pipeline.
    monkeypatch.setattr(
        transformers.utils, "FLAX_WEIGHTS_NAME", "flax_model.msgpack", raising=False
    )
    save_pipeline(tmp_path)
    cls, keywords = diffusers.DiffusionPipeline, {"variant": "ema", "tokenizer": None, **BF16}
    stock = cls.from_pretrained(tmp_path, **keywords).to(any_device.torch)
    for _ in range(2):
        ours = zoo.attached(cls, tmp_path, any_device.buffers, **keywords)
        for name in "vae", "text_encoder", "unet":
            zoo.assert_same_model(getattr(ours, name), getattr(stock, name))
    # The first pipeline may be in a reference cycle.
    gc.collect()
    devmemfs.sleep(ours)
    devmemfs.evict(any_device.buffers)
    devmemfs.wake(ours)
    zoo.assert_same_numbers(draw(ours), draw(stock))
    assert len(devmemfs.list_cache(any_device.buffers)) == 3

    with zoo.watching() as memories:
        keywords.update(cache=any_device.buffers, private=["unet.conv_in"])
        ours = devmemfs.from_pretrained(cls, tmp_path, **keywords)
    assert zoo.outside(ours.unet.named_parameters(), memories) == ["conv_in.weight", "conv_in.bias"]
    assert not zoo.outside(ours.vae.named_parameters(), memories)


@pytest.mark.parametrize(
    "saving, loading",
    [
        ({"max_shard_size": "40KB"}, BF16),
        ({"safe_serialization": False}, {"use_safetensors": False, "low_cpu_mem_usage": False}),
    ],
    ids=["shards", "pickle"],
)
def test_a_model_equals_stock(ram, tmp_path, saving, loading):
    unet().save_pretrained(tmp_path, **saving)
    cls = diffusers.UNet2DConditionModel
    stock = cls.from_pretrained(tmp_path, **loading)
    for _ in range(2):
        zoo.assert_same_model(zoo.attached(cls, tmp_path, ram.buffers, **loading), stock)


def test_diffusers_warm_up_is_bypassed(any_device, tmp_path):
    pytest.importorskip("accelerate")
    unet().save_pretrained(tmp_path)
    cls, placed = diffusers.UNet2DConditionModel, {"device_map": any_device.torch}
    with mock.patch("diffusers.models.modeling_utils._caching_allocator_warmup") as warm_up:
        for _ in range(2):
            ours = zoo.attached(cls, tmp_path, any_device.buffers, **placed)
        assert not warm_up.called
        zoo.assert_same_model(ours, cls.from_pretrained(tmp_path, **placed))
        assert warm_up.called


def test_a_file_that_is_replaced_after_diffusers_has_read_it_leaves_no_stale_entry(ram, tmp_path):
    old, new, cls = tmp_path / "old", tmp_path / "new", diffusers.UNet2DConditionModel
    for directory in old, new:
        unet().save_pretrained(directory)
    loader = diffusers.models.modeling_utils
    read = loader.load_state_dict

    def read_and_replace(*arguments, **keywords):
        state = read(*arguments, **keywords)
        for path in new.glob("*.safetensors"):
            path.rename(old / path.name)
        return state

    with mock.patch.object(loader, "load_state_dict", read_and_replace):
        zoo.attached(cls, old, ram.buffers)
    zoo.assert_same_model(zoo.attached(cls, old, ram.buffers), cls.from_pretrained(old))
