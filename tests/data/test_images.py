import io
import os
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

from ccm_gpu.data.images.reader import check_image, load_pixels, read_image
from ccm_gpu.errors import UserError


def wide(picture):
    return picture.astype(np.uint16) * 257


def rgb(picture):
    return np.dstack([picture] * 3)


def with_shuffled_palette(picture):
    order = np.random.default_rng(1).permutation(256).astype(np.uint8)
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[picture])
    image.putpalette(np.repeat(order, 3).tobytes())
    return image


WRITERS = {
    "grey.png": lambda path, picture: Image.fromarray(picture).save(path),
    "grey.jp2": lambda path, picture: Image.fromarray(picture).save(path),
    "rgb.jp2": lambda path, picture: Image.fromarray(rgb(picture)).save(path),
    "16.j2k": lambda path, picture: Image.fromarray(wide(picture)).save(path),
    "grey.bmp": lambda path, picture: Image.fromarray(picture).save(path),
    "grey.pgm": lambda path, picture: Image.fromarray(picture).save(path),
    "é, ${x}=胸.PNG": lambda path, picture: Image.fromarray(picture).save(path),
    "really_png.jpg": lambda path, picture: Image.fromarray(picture).save(path, "PNG"),
    "lzw.tif": lambda path, picture: Image.fromarray(picture).save(path, compression="tiff_lzw"),
    "alpha.png": lambda path, picture: Image.fromarray(picture).convert("LA").save(path),
    "rgb.png": lambda path, picture: Image.fromarray(rgb(picture)).save(path),
    "rgb.bmp": lambda path, picture: Image.fromarray(rgb(picture)).save(path),
    "rgba.png": lambda path, picture: Image.fromarray(picture).convert("RGBA").save(path),
    "rgba.tif": lambda path, picture: Image.fromarray(picture).convert("RGBA").save(path),
    "palette.png": lambda path, picture: with_shuffled_palette(picture).save(path),
    "palette.bmp": lambda path, picture: with_shuffled_palette(picture).save(path),
    "palette.tif": lambda path, picture: with_shuffled_palette(picture).save(path),
    "16.png": lambda path, picture: Image.fromarray(wide(picture)).save(path),
    "16.pgm": lambda path, picture: Image.fromarray(wide(picture)).save(path),
    "16_rgb.png": lambda path, picture: path.write_bytes(imagecodecs.png_encode(rgb(wide(picture)))),
    "16_big_endian.tif": lambda path, picture: tifffile.imwrite(path, wide(picture), byteorder=">"),
    "16_tiled.tif": lambda path, picture: tifffile.imwrite(path, wide(picture), tile=(16, 16), compression="zlib"),
    "16_white_is_0.tif": lambda path, picture: tifffile.imwrite(path, ~wide(picture), photometric="miniswhite"),
    "planar.tif": lambda path, picture: tifffile.imwrite(
        path, np.stack([picture] * 3), photometric="rgb", planarconfig="separate"
    ),
    "float32.tif": lambda path, picture: Image.fromarray(picture / np.float32(255)).save(path),
    "float64.tif": lambda path, picture: tifffile.imwrite(path, picture / 255),
    "float_0_to_255.tif": lambda path, picture: tifffile.imwrite(path, picture.astype(np.float32)),
    "signed.tif": lambda path, picture: tifffile.imwrite(path, picture.astype(np.int16) - 100),
    "1020_levels.pgm": lambda path, picture: path.write_bytes(
        b"P5\n# a comment\n32 24\n1020\n" + (picture.astype(np.uint16) * 4).astype(">u2").tobytes()
    ),
    "text.pgm": lambda path, picture: path.write_text("P2 32 24 255\n" + " ".join(map(str, picture.ravel()))),
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_same_picture_gives_the_same_floats_however_it_was_saved(tmp_path, picture, name):
    WRITERS[name](tmp_path / name, picture)
    check_image(tmp_path / name)
    image = read_image(str(tmp_path / name))
    assert image.dtype == torch.float32
    assert image.is_contiguous()
    np.testing.assert_array_equal(image, (picture / 255).astype(np.float32))


@pytest.mark.filterwarnings("error")
def test_8_bit_grey_stays_bytes(tmp_path, picture):
    for name in ("a.png", "a.jpg", "a.tif"):
        Image.fromarray(picture).save(tmp_path / name)
        pixels = load_pixels(tmp_path / name)
        assert pixels.dtype == torch.uint8
        with Image.open(tmp_path / name) as saved:
            np.testing.assert_array_equal(pixels, saved)


def test_16_bit_colour_keeps_its_low_bits(tmp_path, picture):
    (tmp_path / "dark.png").write_bytes(imagecodecs.png_encode(rgb(picture.astype(np.uint16))))
    np.testing.assert_array_equal(read_image(tmp_path / "dark.png"), (picture / 65535).astype(np.float32))


def test_colour_becomes_luma_and_transparency_shows_black():
    pixels = np.array([[[255, 0, 0, 255], [0, 255, 0, 255], [255, 255, 255, 51], [255, 255, 255, 0]]] * 2, np.uint8)
    np.testing.assert_allclose(read_image(pixels)[0], [0.299, 0.587, 0.2, 0], atol=1e-6)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_matches_pillow(tmp_path, picture, orientation, suffix):
    path, exif = tmp_path / f"turned.{suffix}", Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(picture).save(path, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes())))
    assert expected.size == ((24, 32) if orientation > 4 else (32, 24))
    np.testing.assert_array_equal(load_pixels(path), expected)


@pytest.mark.parametrize(
    "convert",
    [
        lambda picture: picture,
        lambda picture: picture[None],
        lambda picture: picture[..., None],
        lambda picture: np.stack([picture] * 3),
        lambda picture: np.dstack([picture] * 3 + [np.full_like(picture, 255)]),
        lambda picture: picture.astype(np.int64),
        lambda picture: wide(picture).astype(">u2"),
        lambda picture: picture / np.float32(255),
        lambda picture: picture * 4.0 - 500,
        lambda picture: picture[::-1].copy()[::-1],
        lambda picture: torch.tensor(picture / 255, requires_grad=True),
        lambda picture: torch.tensor(picture).bfloat16(),
    ],
)
def test_arrays_are_read_and_left_alone(picture, convert):
    source = convert(picture.copy())
    np.testing.assert_array_equal(read_image(source), (picture / 255).astype(np.float32))
    read_image(source).zero_()
    assert (source == convert(picture)).all()


def test_arrays_with_one_value_or_one_row():
    assert read_image(np.full((2, 2), -7.0)).tolist() == [[0, 0], [0, 0]]
    assert read_image(np.array([[True, False]])).tolist() == [[1, 0]]
    assert read_image(np.array([[1e308, -1e308, 0]])).tolist() == [[1, 0, 0.5]]
    assert read_image(np.zeros((1, 1, 1))).shape == (1, 1)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.array([[0, np.nan]]), "NaN"),
        (torch.tensor([[0, torch.inf]]), "infinite"),
        (np.zeros((0, 5)), "empty"),
        (np.zeros(5), "shape"),
        (np.zeros((5, 6, 7)), "shape"),
        (np.zeros((1, 1, 6, 7)), "shape"),
        (np.zeros((5, 5), complex), "dtype"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000)), "limit"),
        (torch.eye(3).to_sparse(), "dense"),
        (None, "NoneType"),
    ],
)
def test_bad_arrays_are_refused(source, cause):
    with pytest.raises(UserError, match=cause):
        load_pixels(source)


def chunk(data):
    return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))


def png_of_size(width, height, rows, bits=8, is_interlaced=False, before=b"", after=b""):
    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, bits, 0, 0, 0, is_interlaced))
    return b"\x89PNG\r\n\x1a\n" + header + before + chunk(b"IDAT" + zlib.compress(rows, 1)) + after + chunk(b"IEND")


def scanlines(pixels):
    return b"".join(b"\0" + row.astype(row.dtype.newbyteorder(">")).tobytes() for row in pixels)


def exif_for_a_quarter_turn():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif.tobytes()


def test_unreadable_exif_leaves_a_jpeg_readable(tmp_path, picture):
    Image.fromarray(picture).save(tmp_path / "a.jpg", dpi=(72, 72), exif=b"Exif\0\0nonsense")
    Image.fromarray(picture).save(tmp_path / "b.jpg")
    np.testing.assert_array_equal(read_image(tmp_path / "a.jpg"), read_image(tmp_path / "b.jpg"))


@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize("bits", [8, 16])
def test_exif_beside_a_grey_pngs_pixels(tmp_path, picture, bits, place):
    rows = scanlines(wide(picture) if bits == 16 else picture)
    for exif, expected in ((exif_for_a_quarter_turn()[6:], np.rot90(picture, -1)), (b"nonsense", picture)):
        (tmp_path / "a.png").write_bytes(png_of_size(32, 24, rows, bits, **{place: chunk(b"eXIf" + exif)}))
        np.testing.assert_array_equal(read_image(tmp_path / "a.png"), read_image(expected))


def test_libpng_warns_others_but_not_us(tmp_path, picture, caplog, capfd):
    adam7 = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]
    passes = b"".join(scanlines(picture[top::down, left::across]) for top, down, left, across in adam7)
    for data in (
        png_of_size(32, 24, passes, is_interlaced=True),
        png_of_size(32, 24, scanlines(picture), before=chunk(b"sBIT\x20")),
        png_of_size(32, 24, scanlines(picture) + bytes(33)),
    ):
        caplog.clear()
        (tmp_path / "a.png").write_bytes(data)
        np.testing.assert_array_equal(load_pixels(tmp_path / "a.png"), picture)
        assert (caplog.text, *capfd.readouterr()) == ("", "", "")
        imagecodecs.png_decode(data)
        assert caplog.text


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize(("bits", "lossless"), [(12, False), (8, True), (12, True), (16, True)])
def test_deep_and_lossless_jpeg_files(tmp_path, picture, bits, lossless, colour):
    stored = picture if bits == 8 else wide(picture) >> (16 - bits)
    data = imagecodecs.jpeg8_encode(rgb(stored) if colour else stored, 100, lossless=lossless, bitspersample=bits)
    exif = exif_for_a_quarter_turn()
    data = data[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + data[2:]
    (tmp_path / "a.jpg").write_bytes(data)
    check_image(tmp_path / "a.jpg")
    expected = np.rot90(stored, -1) / (2**bits - 1)
    np.testing.assert_allclose(read_image(tmp_path / "a.jpg"), expected, atol=1e-6 if lossless else 3 / 4095)
    (tmp_path / "a.jpg").write_bytes(data[:-100])
    with pytest.raises(UserError, match="cut short"):
        load_pixels(tmp_path / "a.jpg")


@pytest.mark.filterwarnings("error")
def test_a_10000_px_square_works_without_touching_pillows_limit(tmp_path):
    (tmp_path / "large.png").write_bytes(png_of_size(10_000, 10_000, bytes(10_001 * 10_000)))
    assert load_pixels(tmp_path / "large.png").shape == (10_000, 10_000)
    assert Image.MAX_IMAGE_PIXELS < 10_000**2


@pytest.mark.parametrize("read", [check_image, load_pixels])
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "no such file"),
        (lambda path: path.mkdir(), "not a regular file"),
        (lambda path: os.mkfifo(path), "not a regular file"),
        (lambda path: path.touch(), "empty file"),
        (lambda path: path.write_text("<html>"), "not a DICOM, PNG"),
        (lambda path: path.write_bytes(b"\x89PNG\r\n\x1a\n\0"), "damaged"),
        (lambda path: path.write_bytes(png_of_size(60_000, 60_000, b"")), "over the limit"),
        (lambda path: tifffile.imwrite(path, np.zeros((5, 8, 8), np.uint8)), r"multi-frame file \(5"),
        (lambda path: Image.new("CMYK", (8, 8)).save(path, "TIFF"), "not grey, RGB or palette"),
    ],
)
def test_bad_files_get_one_line_that_names_them(tmp_path, read, make, cause):
    make(tmp_path / "bad.png")
    with pytest.raises(UserError, match=rf"\A.*bad\.png: .*{cause}.*; .*\Z"):
        read(tmp_path / "bad.png")


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.jp2", "a.tif", "a.bmp", "a.pgm"])
def test_a_file_cut_in_its_pixels_is_refused(tmp_path, picture, name):
    Image.fromarray(np.tile(picture, (4, 1))).save(tmp_path / name, compress_level=0)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-100])
    with pytest.raises(UserError, match="cut short"):
        load_pixels(tmp_path / name)
