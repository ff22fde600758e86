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

// Builds a pickle. Each method writes one value, or completes the previous one. A `Body` callback
// writes the values that a container holds.
class Pickler {
 public:
  using Body = absl::FunctionRef<void()>;
  static constexpr size_t kMaxBigIntBytes = 255;

  void None() { Put(Op::kNone); }
  void Bool(bool value) { Put(value ? Op::kNewTrue : Op::kNewFalse); }
  void Int(int64_t value);
  // `bytes` is in two's complement, least significant byte first, and at most kMaxBigIntBytes long.
  void BigInt(std::string_view bytes);
  void Float(double value);
  void String(std::string_view text);
  void Binary(std::string_view bytes);
  // `name` is "module.name".
  void Global(std::string_view name);

  void Tuple(Body items) { Marked(items, Op::kTuple); }
  void Tuple(DimsView numbers);
  void List(Body items);
  void Dict(Body entries);
  void Call(std::string_view callee, Body arguments);
  void Persistent(Body id);

  // These complete the previous value. `entries` writes alternating keys and values; `state` writes
  // one value.
  void SetItems(Body entries) { Marked(entries, Op::kSetItems); }
  void SetState(Body state);

  std::string Finish();

 private:
  void Put(Op op) { bytes_ += static_cast<char>(op); }
  void Marked(Body body, Op op);

  std::string bytes_ = "\x80\x02";
};

}  // namespace tensorkeep::formats::pickle
