"""WAV files, spectrograms and mel-frequency cepstral coefficients."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import require_rank, require_shape, round_half_away
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, scalar

_DOUBLE = np.dtype(np.float64)
_LOWEST_ENERGY = 1e-12


def _wav_shape(_: Static, *, desired_channels: int, desired_samples: int) -> tuple[Shape, Shape]:
    return tuple(None if size == -1 else size for size in (desired_samples, desired_channels)), ()


@op("DecodeWav", shape=_wav_shape)
def decode_wav(
    contents: Array, *, desired_channels: int, desired_samples: int
) -> tuple[Array, np.int32]:
    import wave

    require_shape("contents", contents.shape, ())
    try:
        with wave.open(io.BytesIO(contents.item())) as file:
            channels, width, rate, count, *_ = file.getparams()
            data = file.readframes(count)
    except (wave.Error, EOFError, RuntimeError) as error:
        raise InvalidArgumentError(f"the WAV file is invalid: {error or 'cut short'}") from error
    if width != 2:
        raise InvalidArgumentError(f"only 16-bit WAV files can be read, not {8 * width}-bit")
    if len(data) < count * channels * width:
        raise InvalidArgumentError("the WAV file is cut short")
    samples = np.frombuffer(data, "<i2").reshape(count, channels)
    shape = (
        count if desired_samples == -1 else desired_samples,
        channels if desired_channels == -1 else desired_channels,
    )
    audio = np.zeros(checked_shape(shape, np.dtype(np.float32)), np.float32)
    # Extra channels repeat the last one.
    audio[:count] = samples[: shape[0], np.minimum(np.arange(shape[1]), channels - 1)] / 32768
    return audio, np.int32(rate)


@op("EncodeWav", shape=scalar)
def encode_wav(audio: Array, sample_rate: Array) -> bytes:
    import wave

    require_rank(audio, "audio", 2)
    require_shape("sample_rate", sample_rate.shape, ())
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((audio.shape[1], 2, int(sample_rate), len(audio), "NONE", ""))
        file.writeframes(round_half_away(audio * 32768).clip(-32768, 32767).astype("<i2").tobytes())
    return buffer.getvalue()


def _fft_length(window_size: int) -> int:
    return 1 << (window_size - 1).bit_length()


def _frame_count(samples: int, window_size: int, stride: int) -> int:
    return max((samples - window_size) // stride + 1, 0)


def _spectrogram_shape(input: Static, *, window_size: int, stride: int) -> Shape:
    samples, channels = input.dims(2)
    frames = None if samples is None else _frame_count(samples, window_size, stride)
    return channels, frames, _fft_length(window_size) // 2 + 1


@op("AudioSpectrogram", shape=_spectrogram_shape)
def spectrogram(input: Array, *, window_size: int, stride: int, magnitude_squared: bool) -> Array:
    if input.ndim != 2:
        raise InvalidArgumentError(f"the input must be [samples, channels]: {list(input.shape)}")
    if window_size < 2 or stride < 1:
        raise InvalidArgumentError(f"window_size {window_size} or stride {stride} is too small")
    length, count = _fft_length(window_size), _frame_count(len(input), window_size, stride)
    shape = checked_shape((input.shape[1], count, length // 2 + 1), np.dtype(np.complex128))
    if 0 in shape:
        return np.zeros(shape, np.float32)
    frames = sliding_window_view(input.T, window_size, 1)[:, ::stride]
    magnitude = np.abs(np.fft.rfft(frames * np.hanning(window_size + 1)[:-1], length))
    result: Array = (magnitude**2 if magnitude_squared else magnitude).astype(np.float32)
    return result


def _mel(hertz: Any) -> Any:
    return 1127 * np.log1p(hertz / 700)


def _mel_filters(bins: int, rate: int, lowest: float, highest: float, bands: int) -> Array:
    """[bins, bands] of overlapping triangles, evenly spaced on the mel scale."""
    checked_shape((bins, bands), _DOUBLE)
    hertz_per_bin = rate / 2 / (bins - 1)
    first, last = int(1.5 + lowest / hertz_per_bin), int(highest / hertz_per_bin)
    filters = np.zeros((bins, bands))
    # TensorFlow leaves every band silent if the top frequency is past the spectrogram's.
    if last < bins:
        mels = _mel(np.arange(first, last + 1) * hertz_per_bin)
        places = (mels - _mel(lowest)) / (_mel(highest) - _mel(lowest)) * (bands + 1)
        distances = np.abs(places[:, None] - np.arange(1, bands + 1))
        filters[first : last + 1] = np.maximum(1 - distances, 0)
    return filters


def _mfcc_shape(spectrogram: Static, _rate: Static, *, dct_coefficient_count: int) -> Shape:
    return *spectrogram.dims(3)[:2], dct_coefficient_count


@op("Mfcc", shape=_mfcc_shape)
def mfcc(
    spectrogram: Array,
    sample_rate: Array,
    *,
    upper_frequency_limit: float,
    lower_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Array:
    require_shape("sample_rate", sample_rate.shape, ())
    if spectrogram.ndim != 3 or spectrogram.shape[2] < 2:
        raise InvalidArgumentError(
            f"the spectrogram must have rank 3 and 2 bins or more: {list(spectrogram.shape)}"
        )
    bands, limits = filterbank_channel_count, (lower_frequency_limit, upper_frequency_limit)
    if sample_rate < 1 or not 0 <= limits[0] < limits[1]:
        raise InvalidArgumentError(f"the frequencies {limits} or the rate {sample_rate} is invalid")
    if not 1 <= dct_coefficient_count <= bands:
        raise InvalidArgumentError(
            f"{bands} bands cannot give {dct_coefficient_count} coefficients"
        )
    checked_shape((spectrogram[..., 0].size + dct_coefficient_count, bands), _DOUBLE)
    filters = _mel_filters(spectrogram.shape[2], int(sample_rate), *limits, bands)
    energies = np.log(np.maximum(np.sqrt(spectrogram, dtype=_DOUBLE) @ filters, _LOWEST_ENERGY))
    angles = np.outer(np.arange(bands) + 0.5, np.arange(dct_coefficient_count)) * np.pi / bands
    result: Array = (energies @ np.cos(angles) * np.sqrt(2 / bands)).astype(np.float32)
    return result
