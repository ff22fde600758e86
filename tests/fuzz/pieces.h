// Pieces of hand-made files, for seeds and for the tests of findings.
#pragma once

#include <string>
#include <string_view>

#include "client/formats/io/reader.h"
#include "tests/fuzz/files.h"

namespace tensorkeep::fuzz {

inline std::string Number(uint64_t number, size_t width,
                          v1::ByteOrder order = v1::BYTE_ORDER_LITTLE) {
  std::string bytes;
  formats::AppendNumber(number, width, order, bytes);
  return bytes;
}

// Each is the float32 1.
inline std::string Ones(size_t count) {
  std::string bytes;
  while (count-- > 0) bytes += Number(0x3F800000, 4);
  return bytes;
}

// These make pickles without their first and last instructions, to be joined. Whole adds those.
inline std::string Text(std::string_view text) {
  return "X" + Number(text.size(), 4) + std::string(text);
}
inline std::string Int(uint64_t number) { return "M" + Number(number, 2); }
inline std::string Tuple(const std::string& items) { return "(" + items + "t"; }
inline std::string Dict(const std::string& entries) { return "}(" + entries + "u"; }
inline std::string Object(const std::string& module, const std::string& name,
                          const std::string& state) {
  return "c" + module + "\n" + name + "\n)\x81" + state + "b";
}
inline std::string Whole(const std::string& value) { return "\x80\x02" + value + "."; }

// Two elements of the storage "0".
inline std::string Tensor(const std::string& storage_class = "Float", uint64_t stride = 1) {
  const std::string id = Text("storage") + "ctorch\n" + storage_class + "Storage\n" + Text("0") +
                         Text("cpu") + Int(stride + 1);
  return "ctorch._utils\n_rebuild_tensor_v2\n" +
         Tuple(Tuple(id) + "Q" + Int(0) + Tuple(Int(2)) + Tuple(Int(stride)) + "\x89}") + "R";
}

// A distributed checkpoint: a number, a tensor in two chunks of which the second has this stride,
// and any further names and descriptions.
inline std::string Distributed(uint64_t stride, const std::string& further = "") {
  const auto object = [](const std::string& name, const std::string& fields) {
    return Object("d", name, Dict(fields));
  };
  const auto chunk = [&](uint64_t offset) {
    return object("C", Text("offsets") + Tuple(Int(offset)) + Text("sizes") + Tuple(Int(2)));
  };
  const auto place = [&](const std::string& name, const std::string& offset, const char* file) {
    return object("I", Text("fqn") + Text(name) + Text("offset") + offset) +
           object("S", Text("relative_path") + Text(file) + Text("length") + Int(2048));
  };
  const std::string tensor =
      object("TensorStorageMetadata",
             Text("properties") + object("P", Text("dtype") + "ctorch\nfloat32\n") + Text("size") +
                 Tuple(Int(4)) + Text("chunks") + Tuple(chunk(0) + chunk(2)));
  const std::string metadata = object(
      "Metadata", Text("state_dict_metadata") +
                      Dict(Text("w") + tensor + Text("n") + "N" + further) + Text("planner_data") +
                      Dict(Text("w") + Tuple(Text("m") + Int(0))) + Text("storage_data") +
                      Dict(place("w", Tuple(Int(0)), "0.distcp") +
                           place("w", Tuple(Int(2)), "1.distcp") + place("n", "N", "2.distcp")));
  return Part(".metadata", Whole(metadata)) + Part("0.distcp|a/data.pkl", Whole(Tensor())) +
         Part("0.distcp|a/data/0", Ones(2)) +
         Part("1.distcp|a/data.pkl", Whole(Tensor("Float", stride))) +
         Part("1.distcp*a/data/0", Ones(stride + 1)) + Part("2.distcp|a/data.pkl", Whole(Int(7)));
}

}  // namespace tensorkeep::fuzz
