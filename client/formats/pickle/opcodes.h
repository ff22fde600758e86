// The instructions of a pickle: what torch.save can write, under protocols 1 to 5.
#pragma once

#include <cstdint>
#include <string>

#include "client/formats/io/reader.h"

namespace tensorkeep::formats::pickle {

enum class Op : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kPop = '0',
  kPopMark = '1',
  kDup = '2',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kFloat = 'F',
  kBinFloat = 'G',
  kInt = 'I',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kLong = 'L',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kDict = 'd',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kList = 'l',
  kObj = 'o',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8A,
  kLong4 = 0x8B,
  kShortBinUnicode = 0x8C,
  kBinUnicode8 = 0x8D,
  kBinBytes8 = 0x8E,
  kEmptySet = 0x8F,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kNewObjEx = 0x92,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
  kByteArray8 = 0x96,
};

struct Instruction {
  Op op;
  // The operand: a number, or bytes. A global's two lines are joined with a dot.
  uint64_t number = 0;
  std::string text;
  // Whether the bytes were skipped because they exceed kMaxStateValueBytes.
  bool too_long = false;
};

// Reads one instruction. Pickles are little-endian, but before 2.1, TorchScript on a big-endian
// machine byte-swapped every operand. Pass big-endian as `order` for those pickles.
Instruction ReadInstruction(Reader& reader, v1::ByteOrder order);

// Converts a pickle whose operands are in `order` to the opposite byte order.
StatusOr<std::string> ReverseOperands(std::string pickle, v1::ByteOrder order);

}  // namespace tensorkeep::formats::pickle
