"""URLs, against servers on loopback. A bucket always has its endpoint given, and credentials or `anon`."""

import base64
import contextlib
import errno
import json
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import servers
import tifffile
import wavelith
from common import CT_PATH, FIXTURES, RGB, RGB_BYTES, RGB_PATH, SLIDE_PATH, run_python, same, slide
from servers import HOST, Proxy

pytestmark = pytest.mark.skipif(not servers.NGINX, reason="nginx is not installed")

SECRET = "hush-4f9a1c"
#: 12 MiB of noise, in tiles of 12 KiB.
LARGE = np.random.default_rng(1).integers(0, 256, (2048, 2048, 3), np.uint8)
CORNERS = np.random.default_rng(2).integers(0, 2048 - 50, (48, 2))
PATCHES = np.stack([LARGE[y : y + 50, x : x + 50] for x, y in CORNERS])


@pytest.fixture(scope="module", autouse=True)
def only_loopback():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(filter(servers.REDIRECTING.fullmatch, os.environ)):
            patch.delenv(name)
        yield


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    (root / "fixtures").symlink_to(FIXTURES)
    (root / "bucket").mkdir()
    for folder in (root, root / "bucket"):
        shutil.copy(RGB_PATH, folder / "rgb.jp2")
    tifffile.imwrite(root / "large.tiff", LARGE, tile=(64, 64))
    return root


@pytest.fixture(scope="module")
def nginx(root, tmp_path_factory):
    with servers.nginx(root, tmp_path_factory.mktemp("nginx")) as port:
        yield port


@pytest.fixture
def proxy(nginx):
    with Proxy(nginx) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def s3():
    """A client that can fill the store, and the options that read from it."""
    boto3 = pytest.importorskip("boto3", reason="moto is not installed")
    with servers.moto() as port:
        options = {"endpoint_url": f"http://{HOST}:{port}", "aws_access_key_id": "id", "aws_secret_access_key": SECRET}
        client = boto3.client("s3", region_name="us-east-1", **options)
        client.create_bucket(Bucket="bucket")
        yield client, options


def read_patches(file, decoder="cpu"):
    return file.read_regions(CORNERS, (50, 50), decoder=decoder).numpy()


def program(*arguments):
    command = [sys.executable, "-m", "wavelith", *map(str, arguments)]
    return subprocess.run(command, check=False, capture_output=True, text=True)


def outcome(source, options=None):
    """The facts and pixels of each scene, or why there are none."""
    try:
        file = wavelith.open(source, storage_options=options)
        scenes = [wavelith.open(file, scene=scene) for scene in range(file.scene_count)]
        return [(scene.info, scene.metadata, wavelith.imread(scene).tobytes()) for scene in scenes]
    except wavelith.DecodeError as error:
        return error.kind, str(error).replace(str(source), "")


@pytest.mark.filterwarnings("ignore::wavelith.DecodeWarning")
def test_every_container_reads_as_it_does_from_disk(proxy):
    folders = [path for path in FIXTURES.iterdir() if path.name in ("containers", "dicom", "tiff", "czi", "ome")]
    paths = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert len(paths) > 40
    for path in paths:
        assert outcome(f"{proxy.url}/fixtures/{path.relative_to(FIXTURES)}") == outcome(path), path


def test_a_url_goes_wherever_a_path_does(proxy, root, decoder):
    url = f"{proxy.url}/rgb.jp2"
    (root / "archive").write_bytes(bytes(200_000) + RGB_BYTES + bytes(1000))
    member = (f"{proxy.url}/archive", 200_000, len(RGB_BYTES))
    items = [url, member, wavelith.Item(url, frame=0), wavelith.open(url), wavelith.open(member), RGB_PATH]
    items += [f"{proxy.url}/{way}/rgb.jp2" for way in ("moved", "no-etag", "no-ranges")]
    same(decoder.decode_batch(items).numpy(), np.stack([RGB] * len(items)))
    same(read_patches(wavelith.open(f"{proxy.url}/large.tiff"), decoder), PATCHES)
    errors = decoder.decode_batch([url, url + "x", (member[0], 300_000, 10)], on_error="collect").errors
    assert {index: error.kind for index, error in errors.items()} == {1: "io", 2: "truncated"}


def test_patches_cost_their_tiles_and_a_few_round_trips(proxy):
    proxy.delay = 0.25
    file = wavelith.open(f"{proxy.url}/large.tiff")
    assert file.info.width == 2048
    assert len(proxy.requests) == 1
    proxy.requests.clear()
    same(read_patches(file, wavelith.Decoder("cpu", threads=1)), PATCHES)
    tiles = {((x + dx) // 64, (y + dy) // 64) for x, y in CORNERS for dx in (0, 49) for dy in (0, 49)}
    assert 40 < len(proxy.requests) < 0.7 * len(tiles)
    assert sum(request.length for request in proxy.requests) < 1.3 * len(tiles) * 64 * 64 * 3
    assert proxy.round_trips() <= 5


def test_a_whole_level_is_fetched_once_in_long_ranges(proxy, root):
    same(wavelith.imread(f"{proxy.url}/large.tiff"), LARGE)
    assert len(proxy.requests) < 10
    assert sum(request.length for request in proxy.requests) < 1.02 * LARGE.nbytes
    tifffile.imwrite(root / "one-strip.tiff", LARGE, rowsperstrip=2048)
    same(wavelith.imread(f"{proxy.url}/one-strip.tiff"), LARGE)
    proxy.requests.clear()
    same(wavelith.imread(f"{proxy.url}/one-strip.tiff", region=(0, 1000, 50, 50)), LARGE[1000:1050, :50])
    assert sum(request.length for request in proxy.requests) < 0.05 * LARGE.nbytes


def test_a_window_of_a_large_codestream_fetches_only_its_parts(proxy, root):
    coded = pytest.importorskip("imagecodecs").jpeg2k_encode(LARGE[:1536, :1024], level=0, codecformat="jp2")
    assert len(coded) > 4 << 20
    (root / "large.jp2").write_bytes(coded)
    file = wavelith.open(f"{proxy.url}/large.jp2")
    same(wavelith.imread(file, region=(0, 0, 50, 50)), LARGE[:50, :50])
    proxy.delay = 0.25
    proxy.requests.clear()
    same(wavelith.imread(file, region=(900, 1000, 50, 50)), LARGE[1000:1050, 900:950])
    assert sum(request.length for request in proxy.requests) < len(coded) / 3
    assert proxy.round_trips() <= 2


def test_a_batch_of_urls_is_fetched_at_once_with_a_request_for_each(proxy):
    proxy.delay = 0.25
    pixels = wavelith.Decoder("cpu", threads=1).decode_batch([f"{proxy.url}/rgb.jp2?{n}" for n in range(60)])
    same(pixels, np.stack([RGB] * 60))
    assert len(proxy.requests) == 60
    assert proxy.round_trips() <= 4


@pytest.mark.parametrize("folder", ["", "/no-etag"])
@pytest.mark.parametrize("fault", [429, 500, 503, "reset", "cut", "stall"])
def test_a_passing_fault_is_retried(proxy, fault, folder):
    proxy.faults += [fault]
    file = wavelith.open(f"{proxy.url}{folder}/large.tiff", storage_options={"read_timeout": 0.5})
    proxy.faults += [fault, None, fault]
    same(read_patches(file), PATCHES)
    assert not proxy.faults


@pytest.mark.parametrize(
    ("fault", "builtin", "text", "tries"),
    [
        (503, ConnectionError, "503 Service Unavailable to every try", 3),
        ("reset", ConnectionError, "the connection failed", 3),
        ("stall", TimeoutError, "did not answer in time", 3),
        (403, PermissionError, "403 Forbidden", 1),
        (404, FileNotFoundError, "404 Not Found", 1),
    ],
)
def test_a_lasting_fault_is_named_and_shows_no_secret(proxy, fault, builtin, text, tries):
    url = proxy.url.replace("//", f"//user:{SECRET}@") + f"/rgb.jp2?signature={SECRET}"
    proxy.faults += [fault] * 10
    with pytest.raises(builtin, match=f"^{proxy.url}/rgb.jp2: .*{text}") as raised:
        wavelith.open(url, storage_options={"retries": 2, "read_timeout": "200ms"})
    assert SECRET not in str(raised.value)
    assert len(proxy.requests) == tries
    assert proxy.requests[-1].time - proxy.requests[0].time >= 0.1 * (tries - 1)


def test_an_outage_is_not_taken_for_damage_and_leaves_no_trace(proxy, root):
    profile = bytes(range(256)) * 2000
    with tifffile.TiffWriter(root / "pages.tiff") as writer:
        writer.write(LARGE, tile=(64, 64), iccprofile=profile)
        writer.write(LARGE[:500, :300])
    url, options = f"{proxy.url}/pages.tiff", {"retries": 0}
    proxy.faults += [None, 503]
    with pytest.raises(ConnectionError):
        wavelith.open(url, storage_options=options)
    file = wavelith.open(url, storage_options=options)
    assert (file.series_count, file.damage) == (2, None)
    proxy.faults += [503]
    with pytest.raises(ConnectionError):
        _ = file.metadata
    assert file.info.icc_profile == file.metadata.icc_profile == profile
    proxy.faults += [503] * 1000
    with pytest.raises(ConnectionError):
        file.read_regions(CORNERS, (50, 50), lenient=True)
    proxy.faults.clear()
    same(read_patches(file), PATCHES)


@pytest.mark.parametrize("folder", ["", "/no-etag"])
@pytest.mark.parametrize("replacement", [255 - LARGE, LARGE[:64]])
def test_a_replaced_file_is_an_error(proxy, root, folder, replacement):
    path = root / "replaced.tiff"
    tifffile.imwrite(path, LARGE, tile=(64, 64))
    os.utime(path, (1e9, 1e9))
    file = wavelith.open(f"{proxy.url}{folder}/{path.name}")
    copy = pickle.loads(pickle.dumps(file))
    tifffile.imwrite(path, replacement, tile=(64, 64))
    for each in (file, copy):
        with pytest.raises(OSError, match="has changed since it was opened"):
            each.read_regions(CORNERS, (50, 50), lenient=True)


def test_what_cannot_be_read_says_why(proxy, root):
    (root / "empty").touch()
    local = {"endpoint": proxy.url, "anon": True}
    cases = [
        (f"{proxy.url}/no-ranges/large.tiff", {}, "ignores range requests"),
        (f"{proxy.url}/empty", {}, "the file is empty"),
        (f"{proxy.url}/rgb.jp2", {"tiemout": 1}, 'no storage option "tiemout"'),
        (f"{proxy.url}/rgb.jp2", {"timeout": "soon"}, "soon"),
        (f"{proxy.url}/rgb.jp2", {"bearer_token": SECRET + "\n"}, "bearer_token is not valid"),
        (f"http://{HOST}:{servers.free_port()}/rgb.jp2", {"retries": 0}, os.strerror(errno.ECONNREFUSED)),
        (f"http://{HOST}:port/rgb.jp2", {}, "URL is not valid"),
        ("s3://bucket/rgb.jp2", {**local, "endpoint": HOST}, "endpoint is not valid"),
        (f"s3://id:{SECRET}@bucket/rgb.jp2", local, "name of a bucket"),
        ("gs://bucket/rgb.jp2", {**local, "service_account_key": json.dumps(SECRET)}, "do not work"),
    ]
    for url, options, text in cases:
        with pytest.raises(wavelith.DecodeError, match=text) as raised:
            wavelith.open(url, storage_options=options)
        assert SECRET not in str(raised.value)
    proxy.faults += [301]
    with pytest.raises(OSError, match="the bucket is in eu-west-3"):
        wavelith.open("s3://bucket/rgb.jp2", storage_options=local)


def test_credentials_are_sent_and_never_shown(proxy, cpu):
    signed = f"/rgb.jp2?a=%2Fb+c&signature={SECRET}"
    login = base64.b64encode(f"me:{SECRET}/".encode()).decode()
    sources = [
        (proxy.url + signed, None, f"GET {signed} "),
        (proxy.url.replace("//", f"//me:{SECRET}%2F@") + "/rgb.jp2", None, f"authorization: Basic {login}"),
        (f"{proxy.url}/rgb.jp2", {"bearer_token": SECRET}, f"authorization: Bearer {SECRET}"),
        ("gs://bucket/rgb.jp2", {"endpoint": proxy.url, "bearer_token": SECRET}, f"authorization: Bearer {SECRET}"),
        ("az://bucket/rgb.jp2", {"endpoint": proxy.url, "account_name": "me", "sas_token": f"sig={SECRET}"}, SECRET),
        ("s3://bucket/rgb.jp2", {"endpoint": proxy.url, "key": "me", "secret": "x", "token": SECRET}, SECRET),
    ]
    for url, options, sent in sources:
        file, item = wavelith.open(url, storage_options=options), wavelith.Item(url, storage_options=options)
        same(cpu.decode_batch([file, item, pickle.loads(pickle.dumps(item))]), np.stack([RGB] * 3))
        assert sent in proxy.requests[-1].head
        proxy.faults += [403]
        (error,) = cpu.decode_batch([RGB_PATH, item], on_error="collect").errors.values()
        assert "403" in str(error)
        assert SECRET not in repr([file, file.source, item, error])


def test_https_checks_the_certificate(root, tmp_path):
    pem = tmp_path / "server.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", "/CN=test", "-keyout", pem, "-out", pem]
    command += ["-addext", f"subjectAltName=IP:{HOST}", "-addext", "basicConstraints=critical,CA:FALSE"]
    subprocess.run(command, check=True, capture_output=True)
    with servers.nginx(root, tmp_path, certificate=pem) as port:
        url = f"https://{HOST}:{port}/rgb.jp2"
        with pytest.raises(ConnectionError, match="certificate"):
            wavelith.open(url, storage_options={"retries": 0})
        code = f"import wavelith; print(wavelith.imread({url!r}).sum())"
        assert int(run_python(code, SSL_CERT_FILE=str(pem))) == RGB.sum()


def test_s3(s3, root, monkeypatch):
    client, options = s3
    key = "a folder/100% +é.tiff"
    client.put_object(Bucket="bucket", Key=key, Body=(root / "large.tiff").read_bytes())
    client.put_object(Bucket="bucket", Key="public.svs", Body=SLIDE_PATH.read_bytes(), ACL="public-read")
    file = wavelith.open(f"s3://bucket/{key}", storage_options=options)
    same(read_patches(file), PATCHES)
    anonymous = {"endpoint": options["endpoint_url"], "anon": True}
    same(wavelith.imread("s3://bucket/public.svs", storage_options=anonymous), slide())
    with pytest.raises(PermissionError):
        wavelith.open(f"s3://bucket/{key}", storage_options=anonymous)
    with pytest.raises(FileNotFoundError):
        wavelith.open("s3://bucket/absent", storage_options=options)
    for name, value in options.items():
        monkeypatch.setenv("AWS_" + name.removeprefix("aws_").upper(), value)
    assert wavelith.info(f"s3://bucket/{key}").width == 2048
    client.put_object(Bucket="bucket", Key=key, Body=bytes((root / "large.tiff").stat().st_size))
    with pytest.raises(OSError, match="has changed"):
        read_patches(file)


@pytest.mark.filterwarnings("ignore::wavelith.DecodeWarning")
def test_a_prefix_is_a_dicom_folder(s3):
    client, options = s3
    folders = [path for path in (FIXTURES / "dicom").iterdir() if path.is_dir()]
    assert folders
    for folder in folders:
        for path in filter(os.path.isfile, folder.iterdir()):
            client.put_object(Bucket="bucket", Key=f"{folder.name}/{path.name}", Body=path.read_bytes())
        client.put_object(Bucket="bucket", Key=f"{folder.name}/below/other", Body=CT_PATH.read_bytes())
        assert outcome(f"s3://bucket/{folder.name}/", options) == outcome(folder)
    with pytest.raises(IsADirectoryError, match="holds no DICOM pictures"):
        wavelith.open("s3://bucket/absent/", storage_options=options)


def check_patches(file):
    same(read_patches(file), PATCHES)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_a_file_that_their_parent_is_reading(proxy, method):
    options = {"endpoint": proxy.url + "/", "anon": True}
    file = wavelith.open("s3://moved/large.tiff", storage_options=options)
    check_patches(file)
    proxy.delay = 0.02
    reading = threading.Thread(target=check_patches, args=[file])
    reading.start()
    workers = [multiprocessing.get_context(method).Process(target=check_patches, args=[file]) for _ in range(2)]
    for worker in workers:
        worker.start()
    for each in (reading, *workers):
        each.join(60)
    assert [worker.exitcode for worker in workers] == [0, 0]
    check_patches(file)


def test_dask(proxy):
    imread = pytest.importorskip("wavelith.dask").imread
    array = imread(f"{proxy.url}/large.tiff", chunks=1024, storage_options={"bearer_token": SECRET})
    assert SECRET not in repr(dict(array.dask))
    same(pickle.loads(pickle.dumps(array))[900:1100].compute(), LARGE[900:1100])
    assert all(SECRET in request.head for request in proxy.requests)
    same(imread([f"{proxy.url}/rgb.jp2"] * 3).compute(), np.stack([RGB] * 3))


def test_ctrl_c_is_heard_while_the_server_is_silent(proxy, decoder):
    url = f"{proxy.url}/large.tiff"
    file, sent = wavelith.open(url), []

    def interrupt():
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    for call in (lambda: wavelith.open(url), lambda: decoder.decode_batch([url]), lambda: read_patches(file, decoder)):
        proxy.faults += ["stall"] * 200
        timer = threading.Timer(0.3, interrupt)
        with pytest.raises(KeyboardInterrupt), contextlib.ExitStack() as stack:
            stack.callback(timer.cancel)
            timer.start()
            call()
        assert time.monotonic() - sent[-1] < 0.5
    proxy.faults.clear()
    same(read_patches(file, decoder), PATCHES)


def test_the_program(proxy, tmp_path):
    url = f"{proxy.url}/rgb.jp2?signature=a/{SECRET}"
    ran = program("decode", url, url.replace("rgb", "absent"), "-o", f"{tmp_path}/", "--format", "npy")
    assert ran.stderr == f"wavelith: {proxy.url}/absent.jp2: the server answered 404 Not Found\n"
    assert os.listdir(tmp_path) == ["rgb.npy"]
    same(np.load(tmp_path / "rgb.npy"), RGB)
    assert json.loads(program("info", url, "--json").stdout)[0]["file"] == f"{proxy.url}/rgb.jp2"
    options = [f"--storage-option=endpoint={proxy.url}", "--storage-option=anon=true"]
    assert "35x27" in program("info", "s3://bucket/rgb.jp2", *options).stdout.replace(" ", "")
    ran = program("info", url, "--storage-option", SECRET)
    assert ran.returncode == 2
    assert SECRET not in ran.stderr
