#include "client/formats/dtype_rule.h"

#include "core/base/text.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::formats {

StatusOr<DtypeRule> DtypeRule::Parse(std::string_view text) {
  const size_t equals = text.rfind('=');
  const bool has_glob = equals != std::string_view::npos;
  TK_ASSIGN_OR_RETURN(const v1::Dtype dtype, ParseDtype(has_glob ? text.substr(equals + 1) : text));
  if (InfoOf(dtype).unit_elements != 1 || InfoOf(dtype).kind == DtypeInfo::Kind::kBytes)
    return Invalid("an array cannot be read as {}, whose values do not each fill whole bytes",
                   InfoOf(dtype).name);
  return DtypeRule{std::string(has_glob ? text.substr(0, equals) : "*"), dtype};
}

}  // namespace tensorkeep::formats
