#include "compute/strided_copy.h"

#include <cstring>

#include "compute/elements.h"
#include "compute/parallel.h"
#include "compute/strings.h"

namespace cpu {
namespace {

// A square of this side stays in the cache while it is read one way and written the other.
constexpr Index kSquare = 32;

// An element that may be at any address.
template <size_t kSize>
struct Bytes {
  char bytes[kSize];
};

// For a short row, inline copies are faster than a call to memcpy.
void CopyBytes(const void* from, void* to, Index bytes) {
  constexpr Index kPiece = 32, kShortRow = 256;
  if (bytes < kPiece || bytes > kShortRow) {
    std::memcpy(to, from, bytes);
    return;
  }
  for (Index next = 0; next < bytes; next += kPiece) {
    const Index start = std::min(next, bytes - kPiece);
    std::memcpy(static_cast<char*>(to) + start, static_cast<const char*>(from) + start, kPiece);
  }
}

void TransposeFourByFour(const Bytes<4>* from, Index from_stride, Bytes<4>* to, Index to_stride) {
  using Four = uint32_t __attribute__((vector_size(16)));
  Four lines[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) std::memcpy(&lines[i], from + i * from_stride, sizeof(Four));
  const auto low = [](Four a, Four b) { return Four{a[0], b[0], a[1], b[1]}; };
  const auto high = [](Four a, Four b) { return Four{a[2], b[2], a[3], b[3]}; };
  const Four a = low(lines[0], lines[2]), b = low(lines[1], lines[3]);
  const Four c = high(lines[0], lines[2]), d = high(lines[1], lines[3]);
  const Four turned[] = {low(a, b), high(a, b), low(c, d), high(c, d)};
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) std::memcpy(to + i * to_stride, &turned[i], sizeof(Four));
}

template <typename Word>
void CopyPlane(const Plane& plane, const Word* from, Word* to) {
  const auto [rows, columns, from_row, from_column, to_row, to_column] = plane;
  if (columns < 4 && rows > columns) {
    // Starting a row costs more than copying so few elements, so go down the columns instead.
    return CopyPlane({columns, rows, from_column, from_row, to_column, to_row}, from, to);
  }
  Index row = 0;
  if (from_column == 1 && to_column == 1) {
    for (; row < rows; ++row) {
      CopyBytes(from + row * from_row, to + row * to_row, columns * sizeof(Word));
    }
  }
  if (from_column == 0 && to_column == 1) {
    for (; row < rows; ++row) {
      const Word value = from[row * from_row];
      Word* out = to + row * to_row;
      for (Index column = 0; column < columns; ++column)
        std::memcpy(out + column, &value, sizeof(Word));
    }
  }
  if constexpr (sizeof(Word) == 4) {
    for (; from_row == 1 && to_column == 1 && columns >= 4 && row + 4 <= rows; row += 4) {
      for (Index next = 0; next < columns; next += 4) {
        const Index column = std::min(next, columns - 4);
        TransposeFourByFour(from + row + column * from_column, from_column,
                            to + row * to_row + column, to_row);
      }
    }
  }
  for (; row < rows; ++row) {
    for (Index column = 0; column < columns; ++column) {
      std::memcpy(to + row * to_row + column * to_column,
                  from + row * from_row + column * from_column, sizeof(Word));
    }
  }
}

template <typename Word>
void CopyWords(Dims& shape, const Word* from, Dims& from_strides, Word* to, Dims& to_strides) {
  // The plane has the last axis, and the one along which the source is contiguous if that differs.
  const int last = shape.size() - 1;
  int across = last - 1;
  for (int axis = 0; axis < last; ++axis) {
    if (from_strides[axis] == 1) across = axis;
  }
  // A tiny plane, as when each pixel is repeated, costs more to start than to copy.
  for (int axis = last - 2; axis >= 0 && shape[across] * shape[last] < kSquare; --axis) {
    if (shape[axis] > shape[across]) across = axis;
  }
  Plane whole{1, shape[last], 0, from_strides[last], 0, to_strides[last]};
  if (across >= 0) {
    whole.rows = shape[across];
    whole.from_row = from_strides[across];
    whole.to_row = to_strides[across];
  }
  const bool is_transpose = whole.from_row == 1 && whole.from_column > 1;
  const Index width = std::min(whole.columns, is_transpose ? kSquare : kWorkOfATask);
  const Index height = std::min(whole.rows, CeilDiv(kSquare * kSquare, width));

  // What remains is a loop over pieces of planes.
  const auto cut = [&](int axis, Index size) {
    shape[axis] = CeilDiv(shape[axis], size);
    from_strides[axis] *= size;
    to_strides[axis] *= size;
  };
  cut(last, width);
  if (across >= 0) cut(across, height);
  const Index pieces_per_row = across >= 0 ? shape.From(across + 1).Elements() : 1;
  const Index row_pieces = across >= 0 ? shape[across] : 1;
  ParallelRanges(shape.Elements(), width * height, [&](Index begin, Index end) {
    for (Index piece = begin; piece < end; ++piece) {
      Plane plane = whole;
      plane.rows = std::min(height, whole.rows - piece / pieces_per_row % row_pieces * height);
      plane.columns = std::min(width, whole.columns - piece % shape[last] * width);
      CopyPlane(plane, from + OffsetAt(piece, shape, from_strides),
                to + OffsetAt(piece, shape, to_strides));
    }
  });
}

void CopyStrings(const Dims& shape, const TF_TString* from, const Dims& from_strides,
                 TF_TString* to, const Dims& to_strides) {
  const Index count = shape.Elements();
  const auto text = [&](Index i) { return TextOf(from[OffsetAt(i, shape, from_strides)]); };
  double bytes = 0;
  for (Index i = 0; i < count; ++i) RequireRoom(bytes += text(i).size());
  for (Index i = 0; i < count; ++i) SetText(to[OffsetAt(i, shape, to_strides)], text(i));
}

}  // namespace

void CopyFloats(const Plane& plane, const void* from, float* to) {
  CopyPlane(plane, static_cast<const Bytes<4>*>(from), reinterpret_cast<Bytes<4>*>(to));
}

void CopyStrided(Dims shape, Index element_size, const void* from, Dims from_strides, void* to,
                 Dims to_strides) {
  if (shape.Elements() == 0) return;
  Coalesce(shape, {&from_strides, &to_strides});
  if (element_size == kStringSize) {
    return CopyStrings(shape, static_cast<const TF_TString*>(from), from_strides,
                       static_cast<TF_TString*>(to), to_strides);
  }
  WithWord(element_size, [&](auto word) {
    using Word = Bytes<sizeof(word)>;
    CopyWords(shape, static_cast<const Word*>(from), from_strides, static_cast<Word*>(to),
              to_strides);
  });
}

}  // namespace cpu
