tk_library(tk_formats
  SOURCES
    contents.cc dtype_rule.cc foreign.cc format.cc identify.cc impostors.cc pushed_file.cc remedy.cc
    shard_index.cc uninterpreted.cc
    caffe2/dtypes.cc caffe2/init_net.cc caffe2/minidb_reader.cc caffe2/minidb_writer.cc
    gguf/gguf.cc gguf/header.cc
    io/entry_reader.cc io/input.cc io/input_source.cc io/packing.cc io/reader.cc
    numpy/header.cc numpy/literal.cc numpy/numpy.cc
    onnx/onnx.cc onnx/six_bit.cc onnx/tensor.cc
    pickle/opcodes.cc pickle/pickler.cc pickle/unpickle.cc pickle/value.cc
    protobuf/repeated.cc protobuf/wire.cc
    safetensors/chunks.cc safetensors/dtypes.cc safetensors/header.cc safetensors/safetensors.cc
    torch/compose.cc torch/container_2018.cc torch/dtypes.cc torch/expansion.cc torch/legacy.cc
    torch/model_json.cc torch/pickled_tensors.cc torch/records.cc torch/source_order.cc
    torch/state_reader.cc torch/tensor_table.cc torch/zip_form.cc
    torch/distributed/crcs.cc torch/distributed/distributed.cc
    torch/exported/config.cc torch/exported/exported.cc
    zip/archive.cc zip/crc_check.cc zip/fresh_crcs.cc zip/headers.cc zip/inflate.cc zip/writer.cc
  PUBLIC tk_os
  PRIVATE
    absl::flat_hash_map absl::flat_hash_set absl::strings nlohmann_json::nlohmann_json
    PkgConfig::deflate PkgConfig::zlib)
