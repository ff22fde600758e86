tk_program(save-and-load SOURCES save_and_load.cc LINK tk_client)
tk_program(sample-model SOURCES sample_model.cc LINK tk_transfer)
