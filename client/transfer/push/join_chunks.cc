#include "client/transfer/push/join_chunks.h"

#include <map>
#include <set>

#include "client/formats/remedy.h"
#include "client/formats/safetensors/chunks.h"
#include "client/formats/safetensors/safetensors.h"

namespace tensorkeep {

Status JoinDistributedSafetensors(Scan& scan) {
  namespace safetensors = formats::safetensors;
  std::map<Path, std::vector<safetensors::ChunkFile>> by_folder;
  std::map<Path, std::vector<ScannedFile*>> scanned;
  std::set<Path> with_whole_tensors;
  for (ScannedFile& file : scan.files) {
    if (!file.contents || file.is_data || file.contents->file.format() != safetensors::kFormat.name)
      continue;
    StatusOr<safetensors::Chunks> chunks = safetensors::Chunks();
    if (file.contents->file.has_metadata()) chunks = safetensors::ReadChunks(*file.contents->input);
    if (!chunks.ok()) return Annotate(chunks.status(), file.path.string());
    const Path folder = file.path.parent_path();
    if (chunks->empty()) {
      with_whole_tensors.insert(folder);
    } else {
      by_folder[folder].push_back({file.relative, &*file.contents, *std::move(chunks)});
      scanned[folder].push_back(&file);
    }
  }
  for (const auto& [folder, files] : by_folder) {
    if (!safetensors::SplitsTensors(files)) continue;
    if (const Status joined = safetensors::JoinChunks(files); !joined.ok()) {
      return Suggest(Remedy::kStoreOpaque,
                     Invalid("{}: its files are not a whole distributed checkpoint: {}",
                             folder.string(), MessageOf(joined)));
    }
    // A writer that consolidates its chunks leaves them in this subfolder.
    if (folder.filename() == "sharded" && with_whole_tensors.contains(folder.parent_path())) {
      for (ScannedFile* file : scanned[folder]) file->is_overridden = true;
    }
  }
  return OkStatus();
}

}  // namespace tensorkeep
