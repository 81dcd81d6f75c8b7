// Mutates records and parses them, for longer than the test suite can. From the project's root:
//
//   c++ -std=c++17 -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -o fuzz
//       -I plugins/cpu_kernels tests/cpu_kernels/fuzz_examples.cc
//   ./fuzz 10000000
#include <cstdio>
#include <cstdlib>
#include <random>

#include "ops/text/example_reader.cc"

namespace {

std::mt19937_64 generator;

size_t Below(size_t limit) { return generator() % limit; }

std::string Varint(uint64_t value) {
  std::string encoded;
  for (; value >= 0x80; value >>= 7) encoded += static_cast<char>(value | 0x80);
  return encoded + static_cast<char>(value);
}

std::string Mutated(std::string bytes) {
  const size_t at = Below(bytes.size() + 1);
  const std::string choices[] = {"", std::string(1, generator()), std::string(Below(12), '\xff'),
                                 Varint(generator() >> Below(64)), bytes.substr(at / 2, Below(30))};
  return bytes.replace(at, Below(3), choices[Below(std::size(choices))]);
}

// Damage inside a field of the right length reaches the inner messages.
std::string Field(int number, std::string bytes) {
  if (Below(60) == 0) bytes = Mutated(bytes);
  return Varint(number << 3 | 2) + Varint(bytes.size()) + bytes;
}

template <typename Make>
std::string Repeated(size_t most, const Make& make) {
  std::string bytes;
  for (size_t left = Below(most + 1); left > 0; --left) bytes += make();
  return bytes;
}

std::string AnyFeature() {
  const auto number = [] { return Varint(generator() >> Below(64)); };
  return Repeated(2, [&] {
    const int kind = 1 + Below(3);
    return Field(kind, Repeated(2, [&] {
                   if (kind > 1 && Below(3) == 0)
                     return kind == 2 ? std::string("\rreal") : "\b" + number();
                   return Field(1,
                                kind == 3 ? Repeated(4, number) : std::string(4 * Below(5), 'x'));
                 }));
  });
}

constexpr std::string_view kKeys[] = {"", "a", "語😀", "unwanted"};

template <typename Value>
std::string Map(const Value& value) {
  return Repeated(
      3, [&] { return Field(1, Field(1, std::string(kKeys[Below(4)])) + Field(2, value())); });
}

// Into memory of the exact size, so that a wrong count is an overflow.
size_t ReadAll(const cpu::Feature& feature) {
  std::vector<std::string_view> texts(feature.kind() == feature.kBytes ? feature.size() : 0);
  if (feature.kind() == feature.kBytes) feature.CopyTo(texts.data());
  if (feature.kind() == feature.kFloats) feature.CopyTo(std::vector<float>(feature.size()).data());
  if (feature.kind() == feature.kInts) feature.CopyTo(std::vector<int64_t>(feature.size()).data());
  size_t sum = feature.size();
  for (std::string_view text : texts) sum += std::hash<std::string_view>()(text) % 2;
  return sum;
}

}  // namespace

int main(int argc, char** argv) {
  const long count = argc > 1 ? std::atol(argv[1]) : 100000;
  cpu::FeatureKeys keys(3);
  for (int i = 0; i < 3; ++i) keys.Add(kKeys[i]);
  size_t refused = 0, checksum = 0;
  std::string sound;
  for (long i = 0; i < count; ++i) {
    if (i % 8 == 0) {
      const auto steps = [] { return Repeated(2, [] { return Field(1, AnyFeature()); }); };
      sound = Field(1, Map(AnyFeature)) + Field(2, Map(steps));
    }
    const std::string text = i % 8 == 0 ? sound : Mutated(sound);
    const std::vector<char> record(text.begin(), text.end());
    cpu::Feature features[3];
    cpu::FeatureList lists[3];
    try {
      cpu::ReadRecord({record.data(), record.size()}, keys, features, i % 3 ? &keys : nullptr,
                      lists);
    } catch (const cpu::wire::Malformed&) {
      ++refused;
      continue;
    }
    for (const cpu::Feature& feature : features) checksum += ReadAll(feature);
    for (const cpu::FeatureList& list : lists) {
      for (size_t step = 0; list && step < list->size(); ++step) checksum += ReadAll((*list)[step]);
    }
  }
  std::printf("%ld records, %zu refused, checksum %zu\n", count, refused, checksum);
}
