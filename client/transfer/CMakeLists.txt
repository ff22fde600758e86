tk_library(tk_transfer
  SOURCES
    file_source.cc pull.cc virtual_folder.cc
    files/local_files.cc files/unread.cc
    push/join_chunks.cc push/scan.cc
    pull/conversion.cc pull/file_set.cc pull/folder_model.cc pull/new_files.cc pull/old_copy.cc
    pull/as_model.cc pull/models.cc pull/output_reader.cc
    pull/plain_state.cc pull/reassembly.cc pull/recipe.cc pull/recipe_builder.cc
    pull/staging_folder.cc pull/stream_output.cc pull/write_files.cc
    diff/bytes.cc diff/diff.cc diff/state.cc diff/state_text.cc diff/tags.cc
    backup/backup.cc backup/repair.cc backup/sums.cc
  PUBLIC tk_client tk_formats
  PRIVATE tk_config absl::flat_hash_map absl::flat_hash_set absl::strings nlohmann_json::nlohmann_json
          PkgConfig::deflate)
