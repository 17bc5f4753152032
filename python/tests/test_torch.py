"""PyTorch, on the CPU and on a real GPU."""

import time

import numpy as np
import pytest
import wavelith
from common import CT_PATH, CUT_BYTES, FIXTURES, RGB, RGB_BYTES, SLIDE_PATH, pattern, run_python, same, slide

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
batches = pytest.importorskip("wavelith.torch").batches

# About a millisecond, in which the host runs far ahead of the stream.
DELAY_CYCLES = 2_000_000


@pytest.fixture(params=["cpu", "gpu"])
def decoder(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.bfloat16, torch.float32])
def test_tensors_share_the_memory(decoder, dtype):
    pixels = decoder.decode_batch([RGB_BYTES], layout="nchw", dtype=dtype)
    tensor = torch.from_dlpack(pixels)
    assert (tensor.dtype, str(tensor.device), tensor.is_contiguous()) == (dtype, decoder.device, True)
    same(tensor.byte().cpu(), RGB.transpose(2, 0, 1)[None])
    assert tensor.zero_().sum().item() == 0
    assert not pixels.numpy().any()


def test_out(decoder):
    out = torch.empty((2, 27, 35, 3), dtype=torch.float16, device=decoder.device)
    decoder.decode_batch([RGB_BYTES] * 2, out=out)
    same(out.byte().cpu(), np.stack([RGB] * 2))


def test_batches(decoder):
    crops = [wavelith.Item(RGB_BYTES, region=(x, 0, 4, 4)) for x in range(7)]
    tensors = list(batches(iter(crops), 3, decoder=decoder))
    assert [(len(tensor), str(tensor.device)) for tensor in tensors] == [(n, decoder.device) for n in (3, 3, 1)]
    same(torch.cat(tensors).cpu(), np.stack([RGB[:4, x : x + 4] for x in range(7)]))
    assert len(list(batches(crops, 3, decoder=decoder, drop_last=True))) == 2
    loader = torch.utils.data.DataLoader(crops, 4, collate_fn=list)
    assert [len(tensor) for tensor in batches(loader, None, decoder=decoder)] == [4, 3]


def test_batches_skip_failures_with_their_labels(decoder):
    samples = list(enumerate([CUT_BYTES, CT_PATH, b"junk", b"junk"]))
    with pytest.warns(wavelith.DecodeWarning, match="skipped"):
        [(tensor, kept)] = batches(samples, 2, decoder=decoder, key=lambda sample: sample[1], on_error="skip")
    assert kept == [(1, CT_PATH)]
    same(tensor.cpu(), pattern("int16")[None])
    with pytest.raises(wavelith.DecodeError, match="item 1"):
        list(batches([RGB_BYTES, CUT_BYTES], 2, decoder=decoder))


def test_forked_loader_workers(cpu):
    file = wavelith.open(SLIDE_PATH)
    cpu.decode(file)

    def collate(items):
        return torch.from_dlpack(cpu.decode_batch(items))

    loader = torch.utils.data.DataLoader(
        [file] * 4, 2, collate_fn=collate, num_workers=2, multiprocessing_context="fork", timeout=30
    )
    same(torch.cat(list(loader)), np.stack([slide()] * 4))


def test_a_fork_after_only_pytorch_started_cuda_says_what_to_do(gpu):
    code = """if True:
        import os, torch, wavelith
        torch.zeros(1, device="cuda")
        if os.fork() == 0:
            try:
                wavelith.Decoder("cuda")
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert "spawn" in run_python(code)


def test_strided_out_and_the_array_interface(gpu):
    canvas = torch.ones((2, 3, 40, 40), device="cuda").contiguous(memory_format=torch.channels_last)
    gpu.decode_batch([RGB_BYTES] * 2, out=canvas[:, :, 5:32, 2:37], layout="nchw")
    wanted = np.pad(RGB, [(5, 8), (2, 3), (0, 0)], constant_values=1).transpose(2, 0, 1)
    same(canvas.byte().cpu(), np.stack([wanted] * 2))
    pixels = gpu.decode(RGB_BYTES)
    assert torch.as_tensor(pixels, device="cuda").data_ptr() == torch.from_dlpack(pixels).data_ptr()


@pytest.mark.parametrize("way", ["dlpack", "other_stream", "interface", "out", "batches"])
def test_tensors_dropped_early_on_busy_streams(gpu, way):
    """Each round's pixels differ, and are dropped long before their stream reads them."""
    rounds, count = 300, 16
    streams = [torch.cuda.Stream() for _ in range(3)]
    picture = torch.from_numpy(RGB.astype(np.float32)).cuda()
    wrong = torch.zeros(rounds, dtype=torch.int64, device="cuda")
    torch.cuda.synchronize()
    items = [wavelith.Item(RGB_BYTES, rescale=(1, turn)) for turn in range(rounds) for _ in range(count)]
    ahead, running = batches(items, count, decoder=gpu, prefetch=3), []
    for turn in range(rounds):
        own, stream = items[turn * count :][:count], streams[turn % 3]
        with torch.cuda.stream(stream):
            if way == "out":
                tensor = torch.empty((count, *RGB.shape), device="cuda")
                torch.cuda._sleep(DELAY_CYCLES)
                tensor.fill_(-1)
                running = [*running[-4:], gpu.decode_batch(own, out=tensor, stream=stream, wait=False)]
            elif way == "interface":
                tensor = torch.as_tensor(gpu.decode_batch(own), device="cuda")
            else:
                tensor = next(ahead) if way == "batches" else torch.from_dlpack(gpu.decode_batch(own, wait=False))
        if way == "other_stream":
            stream = streams[(turn + 1) % 3]
            stream.wait_stream(streams[turn % 3])
        with torch.cuda.stream(stream):
            # Reading at once finds stale pixels, and reading late finds overwritten ones.
            wrong[turn] += (tensor != picture + turn).sum()
            torch.cuda._sleep(DELAY_CYCLES)
            wrong[turn] += (tensor != picture + turn).sum()
        del tensor
    torch.cuda.synchronize()
    assert wrong.nonzero().tolist() == []


@pytest.mark.parametrize("meanwhile", ["drop", "prefetch", "take", "trim", "idle"])
def test_a_graph_capture_survives(gpu, meanwhile):
    def slowly(item):
        time.sleep(0.05 if meanwhile == "prefetch" else 0)
        return item

    decoder = wavelith.Decoder(gpu.device)
    ahead = batches([RGB_BYTES] * 40, 8, decoder=decoder, key=slowly)
    static, dropped = next(ahead)[0], torch.from_dlpack(decoder.decode_batch([RGB_BYTES] * 64))
    graph, taken = torch.cuda.CUDAGraph(), static
    with torch.cuda.graph(graph):
        total = static.float() + 1
        del dropped
        if meanwhile == "take":
            taken = next(ahead)[0]
        elif meanwhile == "trim":
            decoder.trim()
        elif meanwhile == "idle":
            decoder.set_idle_timeout(0.01)
        time.sleep(0.5)
        total += taken
    graph.replay()
    same(total.cpu(), np.stack([2 * RGB.astype(np.float32) + 1] * 8))
    for tensor, _ in ahead:
        same(tensor.cpu(), np.stack([RGB] * 8))


def test_a_model_that_compiles_to_graphs_trains_on_batches(gpu):
    """This backend captures as `mode="reduce-overhead"` does, and compiles in a fraction of the time."""
    model = torch.compile(lambda images: (images * 2 + 1).sum((1, 2, 3)), backend="cudagraphs")
    items = [wavelith.Item(RGB_BYTES, rescale=(1, turn)) for turn in range(12) for _ in range(64)]
    for turn, images in enumerate(batches(items, 64, decoder=gpu, prefetch=3)):
        assert model(images).tolist() == [(2 * (RGB.astype(np.int64) + turn) + 1).sum()] * 64


def test_a_large_batch_fits_in_what_pytorch_leaves_and_gives_it_back(gpu):
    def free():
        torch.cuda.synchronize()
        return torch.cuda.mem_get_info()[0]

    decoder, coded = wavelith.Decoder(gpu.device), (FIXTURES / "sample.jp2").read_bytes()
    picture = torch.from_dlpack(decoder.decode(coded)).clone()
    items = [coded] * ((800 << 20) // picture.numel())
    out = torch.zeros((len(items), *picture.shape), dtype=picture.dtype, device="cuda")
    before = free()
    decoder.decode_batch(items, out=out)
    assert before - free() > 1 << 30
    decoder.trim()
    assert before - free() < 64 << 20

    ballast = torch.empty(free() - (512 << 20), dtype=torch.uint8, device="cuda")
    decoder.decode_batch(items, out=out.zero_())
    del ballast
    torch.cuda.empty_cache()
    assert (out == picture).all()

    decoder.set_memory_budget(256 << 20)
    decoder.trim()
    torch.cuda.empty_cache()
    before = free()
    decoder.decode_batch(items, out=out.zero_())
    assert before - free() < 320 << 20
    assert (out == picture).all()
