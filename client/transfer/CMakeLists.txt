tk_library(tk_transfer
  SOURCES
    backup.cc backup_sums.cc conversion.cc diff.cc diff_bytes.cc diff_state.cc diff_tags.cc
    file_source.cc folder_model.cc join_chunks.cc local_files.cc output_plan.cc plain_state.cc
    plan_new_files.cc plan_rebuild.cc planning.cc pull.cc repair.cc scan.cc staging_folder.cc
    state_text.cc stream_output.cc unread.cc
  PUBLIC tk_client tk_formats
  PRIVATE tk_config absl::flat_hash_map absl::flat_hash_set PkgConfig::deflate)
