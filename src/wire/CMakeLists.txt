# For its CRC-32. The archive is preferred, so that the libraries bring nothing new into the programs that load them.
find_library(DEFLATE_LIBRARY NAMES libdeflate.a deflate REQUIRED)

verbena_layer(verbena_wire USES verbena_base ${DEFLATE_LIBRARY})
verbena_data_path(verbena_wire)
