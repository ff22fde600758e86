#include "client/formats/pickle/pickler.h"

#include <bit>
#include <utility>

namespace tensorkeep::formats::pickle {

void Pickler::Int(int64_t value) {
  if (std::in_range<uint8_t>(value)) {
    Put(Op::kBinInt1);
    AppendLittle(static_cast<uint8_t>(value), bytes_);
  } else if (std::in_range<int32_t>(value)) {
    Put(Op::kBinInt);
    AppendLittle(static_cast<uint32_t>(value), bytes_);
  } else {
    std::string bytes;
    AppendLittle(static_cast<uint64_t>(value), bytes);
    BigInt(bytes);
  }
}

void Pickler::BigInt(std::string_view bytes) {
  Put(Op::kLong1);
  AppendLittle(static_cast<uint8_t>(bytes.size()), bytes_);
  bytes_ += bytes;
}

void Pickler::Float(double value) {
  Put(Op::kBinFloat);
  AppendNumber(std::bit_cast<uint64_t>(value), 8, v1::BYTE_ORDER_BIG, bytes_);
}

void Pickler::String(std::string_view text) {
  Put(Op::kBinUnicode);
  AppendLittle(static_cast<uint32_t>(text.size()), bytes_);
  bytes_ += text;
}

void Pickler::Binary(std::string_view bytes) {
  // Protocol 2 has no type for bytes, so write them as Python does: as text to encode in Latin-1.
  std::string text;
  for (const uint8_t byte : bytes) {
    if (byte >= 0x80) text += static_cast<char>(0xC0 | byte >> 6);
    text += static_cast<char>(byte >= 0x80 ? byte & 0xBF : byte);
  }
  Call("_codecs.encode", [&] {
    String(text);
    String("latin1");
  });
}

void Pickler::Global(std::string_view name) {
  const size_t dot = name.rfind('.');
  Put(Op::kGlobal);
  bytes_ += fmt::format("{}\n{}\n", name.substr(0, dot), name.substr(dot + 1));
}

void Pickler::Tuple(DimsView numbers) {
  Tuple([&] {
    for (const uint64_t number : numbers) Int(static_cast<int64_t>(number));
  });
}

void Pickler::List(Body items) {
  Put(Op::kEmptyList);
  Marked(items, Op::kAppends);
}

void Pickler::Dict(Body entries) {
  Put(Op::kEmptyDict);
  SetItems(entries);
}

void Pickler::Call(std::string_view callee, Body arguments) {
  Global(callee);
  Tuple(arguments);
  Put(Op::kReduce);
}

void Pickler::Persistent(Body id) {
  Tuple(id);
  Put(Op::kBinPersId);
}

void Pickler::SetState(Body state) {
  state();
  Put(Op::kBuild);
}

void Pickler::Marked(Body body, Op op) {
  Put(Op::kMark);
  body();
  Put(op);
}

std::string Pickler::Finish() {
  Put(Op::kStop);
  return std::move(bytes_);
}

}  // namespace tensorkeep::formats::pickle
