#include "client/formats/torch/exported/config.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "client/formats/json_error.h"
#include "client/formats/json_limit.h"
#include "core/base/text.h"

namespace tensorkeep::formats::torch {
namespace {

// By their numbers in torch/_export/serde/schema.py.
constexpr std::pair<uint64_t, v1::Dtype> kScalarTypes[] = {
    {1, v1::DTYPE_UINT8},
    {2, v1::DTYPE_INT8},
    {3, v1::DTYPE_INT16},
    {4, v1::DTYPE_INT32},
    {5, v1::DTYPE_INT64},
    {6, v1::DTYPE_FLOAT16},
    {7, v1::DTYPE_FLOAT32},
    {8, v1::DTYPE_FLOAT64},
    {9, v1::DTYPE_COMPLEX32},
    {10, v1::DTYPE_COMPLEX64},
    {11, v1::DTYPE_COMPLEX128},
    {12, v1::DTYPE_BOOL},
    {13, v1::DTYPE_BFLOAT16},
    {28, v1::DTYPE_UINT16},
    {29, v1::DTYPE_FLOAT8_E4M3FN},
    {30, v1::DTYPE_FLOAT8_E5M2},
    {31, v1::DTYPE_FLOAT8_E4M3FNUZ},
    {32, v1::DTYPE_FLOAT8_E5M2FNUZ},
    {33, v1::DTYPE_FLOAT8_E8M0FNU},
    {34, v1::DTYPE_UINT32},
    {35, v1::DTYPE_UINT64},
};
constexpr uint64_t kStridedLayout = 7;

StatusOr<uint64_t> ConstantOf(const nlohmann::json& symbolic) {
  const nlohmann::json& number = symbolic.at("as_int");
  if (number.is_number_unsigned()) return number.get<uint64_t>();
  return Invalid("its offset, size and strides are not all whole numbers");
}

StatusOr<std::optional<v1::View>> ViewOf(const nlohmann::json& described) {
  const auto* type = std::ranges::find(kScalarTypes, described.at("dtype").get<uint64_t>(),
                                       &std::pair<uint64_t, v1::Dtype>::first);
  if (type == std::end(kScalarTypes) || described.at("layout") != kStridedLayout)
    return std::nullopt;
  v1::View view;
  view.set_dtype(type->second);
  view.set_requires_grad(described.value("requires_grad", false));
  TK_ASSIGN_OR_RETURN(const uint64_t offset, ConstantOf(described.at("storage_offset")));
  view.set_offset(offset);
  for (const nlohmann::json& extent : described.at("sizes")) {
    TK_ASSIGN_OR_RETURN(*view.mutable_shape()->Add(), ConstantOf(extent));
  }
  for (const nlohmann::json& stride : described.at("strides")) {
    TK_ASSIGN_OR_RETURN(*view.mutable_strides()->Add(), ConstantOf(stride));
  }
  return view;
}

StatusOr<Payload> PayloadOf(const std::string& name, const nlohmann::json& entry) {
  const nlohmann::json& described = entry.at("tensor_meta");
  Payload payload = {.name = name,
                     .record = entry.at("path_name").get<std::string>(),
                     .is_pickled = entry.at("use_pickle").get<bool>(),
                     .is_tensor = !described.is_null()};
  if (payload.is_pickled || !payload.is_tensor) return payload;
  TK_ASSIGN_OR_RETURN(payload.view, ViewOf(described));
  if (payload.view) payload.view->set_is_buffer(!entry.value("is_param", false));
  const nlohmann::json& device = described.at("device");
  payload.device = device.at("type").get<std::string>().substr(0, 64);
  if (device.contains("index") && device["index"].is_number_unsigned())
    payload.device += fmt::format(":{}", device["index"].get<uint64_t>());
  return payload;
}

}  // namespace

StatusOr<std::vector<Payload>> ParsePayloadConfig(const std::string& text) {
  TK_RETURN_IF_ERROR(CheckJsonValueCount(text));
  try {
    const nlohmann::json parsed = nlohmann::json::parse(text);
    std::vector<Payload> payloads;
    for (const auto& [name, entry] : parsed.at("config").items()) {
      StatusOr<Payload> payload = PayloadOf(name, entry);
      if (!payload.ok()) return Annotate(payload.status(), "tensor " + Quoted(name));
      payloads.push_back(*std::move(payload));
    }
    return payloads;
  } catch (const nlohmann::json::exception& error) {
    return Invalid("it does not describe tensors: {}", DescribeJsonError(error.what()));
  }
}

}  // namespace tensorkeep::formats::torch
