tk_library(tk_segments
  SOURCES chunk_reader.cc object_io.cc segment_writer.cc
  PUBLIC tk_format tk_objects)
