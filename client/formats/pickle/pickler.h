// Writing a pickle of protocol 2, with only the instructions that torch.load allows under
// weights_only=True.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <absl/functional/function_ref.h>

#include "client/formats/pickle/opcodes.h"
#include "core/tensor/box.h"

namespace tensorkeep::formats::pickle {

// Each method writes one value, or completes the last. A `Body` writes the values within one.
class Pickler {
 public:
  using Body = absl::FunctionRef<void()>;
  static constexpr size_t kMaxBigIntBytes = 255;

  void None() { Put(Op::kNone); }
  void Bool(bool value) { Put(value ? Op::kNewTrue : Op::kNewFalse); }
  void Int(int64_t value);
  // Two's complement, least significant byte first.
  void BigInt(std::string_view bytes);
  void Float(double value);
  void String(std::string_view text);
  void Binary(std::string_view bytes);
  // "module.name".
  void Global(std::string_view name);

  void Tuple(Body items) { Marked(items, Op::kTuple); }
  void Tuple(DimsView numbers);
  void List(Body items);
  void Dict(Body entries);
  void Call(std::string_view callee, Body arguments);
  void Persistent(Body id);

  // For the last value: each key and then its value; and its state.
  void SetItems(Body entries) { Marked(entries, Op::kSetItems); }
  void SetState(Body state);

  std::string Finish();

 private:
  void Put(Op op) { bytes_ += static_cast<char>(op); }
  void Marked(Body body, Op op);

  std::string bytes_ = "\x80\x02";
};

}  // namespace tensorkeep::formats::pickle
