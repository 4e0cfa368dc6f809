# For scripts/darknet, which sets the variables.
here := $(ROOT)/tests/cudnn/darknet
flags := -O1 -w -DGPU -DCUDNN -include $(here)/stand_ins.h -I$(DARKNET)/include -I$(DARKNET)/src \
         -I$(TOOLKIT)/include -I$(CUDNN_INCLUDE)
# Darknet's own Makefile leaves compare.c out too.
sources := $(filter-out %/compare.c,$(wildcard $(DARKNET)/src/*.c $(DARKNET)/src/*.cu))
objects := train.c.o $(addsuffix .o,$(notdir $(sources)))
VPATH := $(here) $(DARKNET)/src
MAKEFLAGS += --no-builtin-rules

%.c.o: %.c $(here)/stand_ins.h
	gcc -std=gnu11 -fcommon $(flags) -c $< -o $@

ifeq ($(KIND),gpu)
libraries := $(CUDNN) -L$(TOOLKIT)/lib64 -lcudart -lcublas -lcurand

%.cu.o: %.cu $(here)/stand_ins.h
	$(NVCC) -arch=compute_80 -code=compute_80 $(flags) -c $< -o $@
else
libraries := -L$(BUILD)/tests/cudnn/simulated -lcudnn -lcudart -lcublas -lcurand -L$(BUILD)/tests/cuda/simulator -lcuda
kernels := $(ROOT)/tests/cudnn/simulated/plain_kernels.hpp

# A launch is the one thing in a kernel's file that is not C++.
%.cu.o: %.cu $(here)/stand_ins.h $(kernels) $(ROOT)/tests/cuda/simulator/blocks.hpp
	sed -E 's/(\w+) *<<</SIMULATED_LAUNCH(\1, /; s/>>>/)/' $< | \
	  g++ -std=c++20 $(flags) -I$(ROOT) -include $(kernels) -include math.h -x c++ -c - -o $@
endif

darknet_train: $(objects)
	g++ $^ $(libraries) -pthread -o $@
