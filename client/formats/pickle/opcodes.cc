#include "client/formats/pickle/opcodes.h"

#include <algorithm>

#include "core/base/limits.h"

namespace tensorkeep::formats::pickle {
namespace {

struct Operand {
  enum class Kind : uint8_t { kNothing, kNumber, kCountedBytes, kLines };

  Kind kind = Kind::kNothing;
  // The bytes of the number or the count, or the number of lines.
  size_t width = 0;
};

Operand OperandOf(Op op) {
  using enum Op;
  using Kind = Operand::Kind;
  switch (op) {
    case kProto:
    case kBinInt1:
    case kBinGet:
    case kBinPut:
      return {Kind::kNumber, 1};
    case kBinInt2:
      return {Kind::kNumber, 2};
    case kBinInt:
    case kLongBinGet:
    case kLongBinPut:
      return {Kind::kNumber, 4};
    case kFrame:
    case kBinFloat:
      return {Kind::kNumber, 8};
    case kLong1:
    case kShortBinUnicode:
    case kShortBinString:
    case kShortBinBytes:
      return {Kind::kCountedBytes, 1};
    case kLong4:
    case kBinUnicode:
    case kBinString:
    case kBinBytes:
      return {Kind::kCountedBytes, 4};
    case kBinUnicode8:
    case kBinBytes8:
    case kByteArray8:
      return {Kind::kCountedBytes, 8};
    case kInt:
    case kLong:
    case kFloat:
      return {Kind::kLines, 1};
    case kGlobal:
      return {Kind::kLines, 2};
    default:
      return {};
  }
}

void AppendLine(Reader& reader, std::string& text) {
  for (char next; (next = static_cast<char>(reader.Byte())) != '\n' && reader.ok(); text += next) {
    if (text.size() > 4 * kKiB) reader.Fail(Invalid("the pickle has a line of more than 4 KiB"));
  }
}

}  // namespace

Instruction ReadInstruction(Reader& reader, v1::ByteOrder order) {
  const bool reversed = order == v1::BYTE_ORDER_BIG;
  Instruction instruction = {static_cast<Op>(reader.Byte())};
  const auto [kind, width] = OperandOf(instruction.op);
  if (instruction.op == Op::kBinFloat) {
    instruction.number = reader.Number(8, reversed ? v1::BYTE_ORDER_LITTLE : v1::BYTE_ORDER_BIG);
  } else if (kind == Operand::Kind::kLines) {
    AppendLine(reader, instruction.text);
    if (width == 2) AppendLine(reader, instruction.text += '.');
  } else if (kind != Operand::Kind::kNothing) {
    instruction.number = reader.Number(width, order);
  }
  if (kind != Operand::Kind::kCountedBytes) return instruction;

  instruction.too_long = instruction.number > kMaxStateValueBytes;
  if (instruction.too_long) {
    reader.Skip(instruction.number);
  } else {
    instruction.text = reader.Text(instruction.number);
  }
  if (reversed && instruction.op == Op::kLong1) std::ranges::reverse(instruction.text);
  return instruction;
}

StatusOr<std::string> ReverseOperands(std::string pickle, v1::ByteOrder order) {
  const InputPtr input = InputOf(pickle);
  Reader reader(*input, "a pickle");
  while (reader.remaining() > 0) {
    const uint64_t operand = reader.position() + 1;
    const Instruction instruction = ReadInstruction(reader, order);
    TK_RETURN_IF_ERROR(reader.status());
    const auto [kind, width] = OperandOf(instruction.op);
    const MutableBytes rest = AsMutableBytes(pickle).subspan(operand);
    if (kind != Operand::Kind::kLines) std::ranges::reverse(rest.first(width));
    if (instruction.op == Op::kLong1) std::ranges::reverse(rest.subspan(1, instruction.number));
  }
  return pickle;
}

}  // namespace tensorkeep::formats::pickle
