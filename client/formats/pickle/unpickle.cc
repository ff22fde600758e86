#include "client/formats/pickle/unpickle.h"

#include <algorithm>
#include <array>
#include <bit>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/numbers.h>

#include "client/formats/pickle/opcodes.h"

namespace tensorkeep::formats::pickle {
namespace {

using Kind = Value::Kind;

// A tensor takes about a dozen values, and as many instructions again.
constexpr uint64_t kMaxValues = 1 << 24;
constexpr uint64_t kMaxInstructions = 1 << 26;
constexpr uint64_t kMaxStack = 1 << 20;
constexpr uint64_t kMaxTextBytes = kGiB;
// Converting decimal text takes quadratic time.
constexpr uint64_t kMaxDigits = 64;

// Converts a decimal number to two's complement, least significant byte first. Returns "" if `text`
// is not one.
std::string BytesOfDecimal(std::string_view text) {
  const bool negative = text.starts_with('-');
  if (negative) text.remove_prefix(1);
  if (text.ends_with('L')) text.remove_suffix(1);
  if (text.empty() || text.find_first_not_of("0123456789") != std::string_view::npos) return "";
  std::string bytes(text.size() / 2 + 2, '\0');
  for (const char digit : text) {
    int carry = negative ? '0' - digit : digit - '0';
    for (char& byte : bytes) {
      carry += 10 * static_cast<uint8_t>(byte);
      byte = static_cast<char>(carry);
      carry >>= 8;
    }
  }
  return bytes;
}

// The pickle stack machine. It stops at the first error, which the reader keeps.
class UnpickleMachine {
 public:
  explicit UnpickleMachine(Reader& reader) : reader_(reader) {}

  StatusOr<std::unique_ptr<const Pickle>> Run(v1::ByteOrder order) {
    for (uint64_t count = 0; reader_.ok(); ++count) {
      Instruction instruction = ReadInstruction(reader_, order);
      if (!reader_.ok()) break;
      if (instruction.op == Op::kStop) {
        pickle_->root = Pop();
        break;
      }
      text_bytes_ += instruction.text.size();
      if (!PushPlain(instruction) && !RunStackOrMemoOp(instruction) && !Build(instruction.op))
        Refuse(fmt::format("the unknown opcode {:#04x}", static_cast<int>(instruction.op)));
      CheckLimits(count);
    }
    TK_RETURN_IF_ERROR(reader_.status());
    return std::move(pickle_);
  }

 private:
  void Refuse(std::string_view what) {
    reader_.Fail(
        Invalid("the pickle is damaged: before byte {}, it has {}", reader_.position(), what));
  }

  void CheckLimits(uint64_t instructions) {
    if (stack_.size() + marks_.size() > kMaxStack)
      reader_.Fail(Invalid("the pickle nests deeper than the limit of {} open values", kMaxStack));
    if (pickle_->values.size() > kMaxValues || memo_.size() > kMaxValues ||
        instructions > kMaxInstructions || text_bytes_ > kMaxTextBytes) {
      reader_.Fail(Invalid("the pickle exceeds the limit of {} values, {} opcodes or 1 GiB of text",
                           kMaxValues, kMaxInstructions));
    }
  }

  Value& Push(Value value) {
    stack_.push_back(&pickle_->values.emplace_back(std::move(value)));
    return *stack_.back();
  }

  Value* Top() {
    if (stack_.size() > (marks_.empty() ? 0 : marks_.back())) return stack_.back();
    Refuse("an instruction with nothing to work on");
    return &Push({});
  }

  Value* Pop() {
    Value* top = Top();
    stack_.pop_back();
    return top;
  }

  std::vector<const Value*> PopLast(size_t count) {
    std::vector<const Value*> items(count);
    while (count > 0) items[--count] = Pop();
    return items;
  }

  std::vector<const Value*> PopMarked() {
    if (marks_.empty()) {
      Refuse("an instruction that lacks its mark");
      return {};
    }
    std::vector<const Value*> items = PopLast(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  void PushInt(int64_t number) {
    if (number < 0 || std::cmp_greater_equal(number, small_ints_.size())) {
      Push({.kind = Kind::kInt, .number = number});
    } else if (small_ints_[number] == nullptr) {
      small_ints_[number] = &Push({.kind = Kind::kInt, .number = number});
    } else {
      stack_.push_back(small_ints_[number]);
    }
  }

  void PushLong(std::string bytes) {
    const auto sign_of = [](char byte) { return (byte & 0x80) != 0 ? '\xFF' : '\0'; };
    while (bytes.size() > 1 && bytes.back() == sign_of(bytes[bytes.size() - 2])) bytes.pop_back();
    if (bytes.size() > sizeof(int64_t)) {
      Push({.kind = Kind::kBigInt, .text = std::move(bytes)});
    } else {
      bytes.resize(sizeof(int64_t), bytes.empty() ? '\0' : sign_of(bytes.back()));
      PushInt(static_cast<int64_t>(LoadLittle<uint64_t>(AsBytes(bytes).data())));
    }
  }

  void PushDecimal(const Instruction& instruction) {
    const std::string& text = instruction.text;
    if (double number = 0; instruction.op == Op::kFloat && absl::SimpleAtod(text, &number)) {
      Push({.kind = Kind::kFloat, .number = std::bit_cast<int64_t>(number)});
    } else if (text.size() > kMaxDigits) {
      Push({.kind = Kind::kTooLong});
    } else if (text == "00" || text == "01") {
      Push({.kind = Kind::kBool, .number = text[1] - '0'});
    } else if (std::string bytes = BytesOfDecimal(text); !bytes.empty()) {
      PushLong(std::move(bytes));
    } else {
      Refuse("a number that is none");
    }
  }

  void PushGlobal(std::string name) {
    constexpr std::string_view kOldBuiltins = "__builtin__.";
    if (name.starts_with(kOldBuiltins)) name.replace(0, kOldBuiltins.size(), "builtins.");
    Push({.kind = Kind::kGlobal, .text = std::move(name)});
  }

  // PushPlain, RunStackOrMemoOp and Build each run one group of instructions, and return false for
  // the others.
  bool PushPlain(Instruction& instruction) {
    const auto number = static_cast<int64_t>(instruction.number);
    const auto push_text = [&](Kind kind) {
      Push({.kind = instruction.too_long ? Kind::kTooLong : kind,
            .text = std::move(instruction.text)});
    };
    using enum Op;
    switch (instruction.op) {
      case kNone:
        Push({});
        break;
      case kNewTrue:
        Push({.kind = Kind::kBool, .number = 1});
        break;
      case kNewFalse:
        Push({.kind = Kind::kBool});
        break;
      case kBinInt1:
      case kBinInt2:
        PushInt(number);
        break;
      case kBinInt:
        PushInt(static_cast<int32_t>(number));
        break;
      case kLong1:
      case kLong4:
        instruction.too_long ? push_text(Kind::kBigInt) : PushLong(std::move(instruction.text));
        break;
      case kInt:
      case kLong:
      case kFloat:
        PushDecimal(instruction);
        break;
      case kBinFloat:
        Push({.kind = Kind::kFloat, .number = number});
        break;
      case kShortBinUnicode:
      case kBinUnicode:
      case kBinUnicode8:
      case kShortBinString:
      case kBinString:
        push_text(Kind::kString);
        break;
      case kShortBinBytes:
      case kBinBytes:
      case kBinBytes8:
        push_text(Kind::kBytes);
        break;
      case kByteArray8:
        push_text(Kind::kByteArray);
        break;
      case kGlobal:
        PushGlobal(std::move(instruction.text));
        break;
      default:
        return false;
    }
    return true;
  }

  bool RunStackOrMemoOp(const Instruction& instruction) {
    using enum Op;
    switch (instruction.op) {
      case kProto:
      case kFrame:
        break;
      case kMark:
        marks_.push_back(stack_.size());
        break;
      case kPop:
        if (!marks_.empty() && marks_.back() == stack_.size()) {
          marks_.pop_back();
        } else {
          Pop();
        }
        break;
      case kPopMark:
        PopMarked();
        break;
      case kDup:
        stack_.push_back(Top());
        break;
      case kBinPut:
      case kLongBinPut:
        memo_[instruction.number] = Top();
        break;
      case kMemoize:
        memo_.insert_or_assign(memo_.size(), Top());
        break;
      case kBinGet:
      case kLongBinGet:
        if (const auto found = memo_.find(instruction.number); found != memo_.end()) {
          stack_.push_back(found->second);
        } else {
          Refuse("a reference to a value that it never made");
        }
        break;
      default:
        return false;
    }
    return true;
  }

  bool Build(Op op) {
    const auto push = [&](Kind kind, std::vector<const Value*> items = {}) {
      Push({.kind = kind, .items = std::move(items)});
    };
    using enum Op;
    switch (op) {
      case kEmptyList:
        push(Kind::kList);
        break;
      case kEmptyDict:
        push(Kind::kDict);
        break;
      case kEmptySet:
        push(Kind::kSet);
        break;
      case kEmptyTuple:
        push(Kind::kTuple);
        break;
      case kTuple1:
        push(Kind::kTuple, PopLast(1));
        break;
      case kTuple2:
        push(Kind::kTuple, PopLast(2));
        break;
      case kTuple3:
        push(Kind::kTuple, PopLast(3));
        break;
      case kTuple:
        push(Kind::kTuple, PopMarked());
        break;
      case kList:
        push(Kind::kList, PopMarked());
        break;
      case kFrozenSet:
        push(Kind::kFrozenSet, PopMarked());
        break;
      case kBinPersId:
        push(Kind::kPersistent, PopLast(1));
        break;
      case kDict: {
        const std::vector<const Value*> entries = PopMarked();
        push(Kind::kDict);
        Fill(Kind::kDict, entries);
        break;
      }
      case kAppend:
        Fill(Kind::kList, PopLast(1));
        break;
      case kAppends:
        Fill(Kind::kList, PopMarked());
        break;
      case kSetItem:
        Fill(Kind::kDict, PopLast(2));
        break;
      case kSetItems:
        Fill(Kind::kDict, PopMarked());
        break;
      case kAddItems:
        Fill(Kind::kSet, PopMarked());
        break;
      case kStackGlobal: {
        const std::vector<const Value*> names = PopLast(2);
        PushGlobal(names[0]->text.substr(0, 256) + "." + names[1]->text.substr(0, 256));
        break;
      }
      case kNewObjEx:
        Pop();
        [[fallthrough]];
      case kReduce:
      case kNewObj: {
        const std::vector<const Value*> call = PopLast(2);
        push(Kind::kObject, {call[0], call[1], &Value::None()});
        break;
      }
      case kObj: {
        // An instance of a Python 2 old-style class. The marked items are the class and its
        // arguments.
        const std::vector<const Value*> call = PopMarked();
        push(Kind::kTuple, call);
        const Value* arguments = Pop();
        push(Kind::kObject, {&(*arguments)[0], arguments, &Value::None()});
        break;
      }
      case kBuild:
        SetState(Pop());
        break;
      default:
        return false;
    }
    return true;
  }

  void Fill(Kind kind, const std::vector<const Value*>& items) {
    Value& container = *Top();
    const bool keyed = kind == Kind::kDict;
    if ((!container.Is(kind) && !container.Is(Kind::kObject)) || (keyed && items.size() % 2 != 0)) {
      Refuse("items that do not suit their container");
      return;
    }
    if (container.Is(Kind::kObject)) {
      const bool is_first = container.items.size() == Value::kObjectHead;
      container.keyed = keyed && (is_first || container.keyed);
    }
    container.items.insert(container.items.end(), items.begin(), items.end());
  }

  void SetState(const Value* state) {
    if (Value& object = *Top(); object.Is(Kind::kObject)) {
      object.items[2] = state;
    } else if (!object.Is(Kind::kPersistent)) {
      Refuse("a state for what is no object");
    }
  }

  Reader& reader_;
  std::unique_ptr<Pickle> pickle_ = std::make_unique<Pickle>();
  std::vector<Value*> stack_;
  std::vector<size_t> marks_;
  absl::flat_hash_map<uint64_t, Value*> memo_;
  std::array<Value*, 256> small_ints_{};
  uint64_t text_bytes_ = 0;
};

}  // namespace

StatusOr<std::unique_ptr<const Pickle>> Unpickle(Reader& reader, v1::ByteOrder order) {
  return UnpickleMachine(reader).Run(order);
}

}  // namespace tensorkeep::formats::pickle
