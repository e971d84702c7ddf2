// Runs a plan from /v1/plan through OpenCL, with no Python.
//
//   cc run_plan.c -o run_plan -lcjson -lOpenCL
//   curl -G localhost:8000/v1/plan -d libraries=none -o plan.json
//        --data-urlencode "device=$(./run_plan)" --data-urlencode "problem=bnorm mb2ic8ih4"
//   ./run_plan plan.json FOLDER [VALUE=NUMBER]...
//
// Each input is read from FOLDER/NAME.bin, as raw bytes in the tensor's layout, and each output is
// written likewise. With no arguments it prints the name of the device that it would use.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <cjson/cJSON.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SCHEMA_VERSION = 1, MOST_BINDINGS = 256, MOST_PLATFORMS = 16, LONGEST_TEXT = 4096 };

// What a step's argument stands for: a tensor, scratch or a run-time value.
typedef struct {
  const char* name;
  size_t size;
  union {
    cl_mem buffer;
    cl_float real;
    cl_int whole;
  } value;
} Binding;

static cl_device_id device;
static cl_context context;
static cl_command_queue queue;
static Binding bindings[MOST_BINDINGS];
static int binding_count;

static _Noreturn void fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  vfprintf(stderr, format, values);
  va_end(values);
  fputc('\n', stderr);
  exit(1);
}

static void require(cl_int status, const char* doing) {
  if (status != CL_SUCCESS) fail("OpenCL error %d while %s", status, doing);
}

static void* allocate(size_t nbytes) {
  void* memory = calloc(nbytes + 1, 1); // the spare byte ends a text
  if (!memory) fail("no memory for %zu bytes", nbytes);
  return memory;
}

static const cJSON* field(const cJSON* object, const char* name) {
  const cJSON* found = cJSON_GetObjectItemCaseSensitive(object, name);
  if (!found) fail("not a plan: it has no \"%s\"", name);
  return found;
}

static const char* text(const cJSON* item) {
  if (!cJSON_IsString(item)) fail("not a plan: a text was expected");
  return item->valuestring;
}

static bool is(const cJSON* object, const char* name, const char* value) {
  return strcmp(text(field(object, name)), value) == 0;
}

static size_t count(const cJSON* object, const char* name) {
  return (size_t)field(object, name)->valuedouble;
}

static char* read_file(const char* path, size_t* nbytes) {
  FILE* file = fopen(path, "rb");
  if (!file || fseek(file, 0, SEEK_END)) fail("%s can't be read", path);
  *nbytes = ftell(file);
  rewind(file);
  char* content = allocate(*nbytes);
  if (fread(content, 1, *nbytes, file) != *nbytes) fail("%s can't be read", path);
  fclose(file);
  return content;
}

static const char* path_of(const char* folder, const char* name) {
  static char path[LONGEST_TEXT];
  if (strchr(name, '/')) fail("not a tensor's name: %s", name);
  snprintf(path, sizeof path, "%s/%s.bin", folder, name);
  return path;
}

static Binding* add_binding(const cJSON* described, size_t size) {
  if (binding_count == MOST_BINDINGS) fail("the plan has over %d names", MOST_BINDINGS);
  bindings[binding_count] = (Binding){.name = text(field(described, "name")), .size = size};
  return &bindings[binding_count++];
}

static const Binding* find_binding(const char* name) {
  for (int i = 0; i < binding_count; ++i)
    if (strcmp(bindings[i].name, name) == 0) return &bindings[i];
  fail("the plan uses %s without declaring it", name);
}

static void find_device(void) {
  cl_platform_id platforms[MOST_PLATFORMS];
  cl_uint found;
  require(clGetPlatformIDs(MOST_PLATFORMS, platforms, &found), "listing platforms");
  const cl_device_type types[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_CPU};
  for (int type = 0; type < 2; ++type)
    for (cl_uint i = 0; i < found && i < MOST_PLATFORMS; ++i)
      if (clGetDeviceIDs(platforms[i], types[type], 1, &device, NULL) == CL_SUCCESS) return;
  fail("there is no OpenCL device");
}

static void fill_with_zeros(cl_mem buffer, size_t nbytes) {
  const cl_uchar zero = 0;
  if (nbytes)
    require(clEnqueueFillBuffer(queue, buffer, &zero, 1, 0, nbytes, 0, NULL, NULL), "filling");
}

static cl_mem add_buffer(const cJSON* described) {
  const size_t nbytes = count(described, "nbytes");
  cl_int status;
  cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, nbytes ? nbytes : 1, NULL, &status);
  require(status, "allocating");
  return add_binding(described, sizeof buffer)->value.buffer = buffer;
}

static void bind_tensor(const cJSON* tensor, const char* folder) {
  const cJSON* input = field(tensor, "overwrites");
  if (!cJSON_IsNull(input)) {
    cl_mem shared = find_binding(text(input))->value.buffer;
    add_binding(tensor, sizeof shared)->value.buffer = shared;
    return;
  }
  cl_mem buffer = add_buffer(tensor);
  const size_t wanted = count(tensor, "nbytes");
  if (is(tensor, "role", "output") || !wanted) return;
  const char* path = path_of(folder, text(field(tensor, "name")));
  size_t nbytes;
  char* content = read_file(path, &nbytes);
  if (nbytes != wanted) fail("%s has %zu bytes, where the tensor has %zu", path, nbytes, wanted);
  require(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, nbytes, content, 0, NULL, NULL), path);
  free(content);
}

// `given` holds NAME=NUMBER words, which come before the problem's own values, and ends with NULL.
static void bind_scalar(const cJSON* scalar, char** given) {
  Binding* binding = add_binding(scalar, 4);
  const size_t length = strlen(binding->name);
  bool is_known = cJSON_IsNumber(field(scalar, "value"));
  double value = field(scalar, "value")->valuedouble;
  for (; *given; ++given) {
    if (strncmp(*given, binding->name, length) || (*given)[length] != '=') continue;
    char *start = *given + length + 1, *end;
    value = strtod(start, &end);
    is_known = end > start && !*end;
  }
  if (!is_known) fail("give %s=NUMBER", binding->name);
  if (is(scalar, "dtype", "s32"))
    binding->value.whole = (cl_int)value;
  else
    binding->value.real = (cl_float)value;
}

static cl_kernel build(const cJSON* described) {
  char options[LONGEST_TEXT] = "";
  const cJSON* option;
  cJSON_ArrayForEach(option, field(described, "options")) {
    const size_t used = strlen(options);
    snprintf(options + used, sizeof options - used, "%s ", text(option));
  }
  const char* source = text(field(described, "source"));
  cl_int status;
  cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &status);
  require(status, "creating a program");
  if (clBuildProgram(program, 1, &device, options, NULL, NULL) != CL_SUCCESS) {
    size_t length = 0;
    clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, 0, NULL, &length);
    char* log = allocate(length);
    clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, length, log, NULL);
    fail("a kernel can't be built:\n%s", log);
  }
  cl_kernel kernel = clCreateKernel(program, text(field(described, "entry_point")), &status);
  require(status, "creating a kernel");
  return kernel;
}

// A real runtime builds each kernel once, and then only sets arguments and enqueues.
static void run_step(const cJSON* step, const cJSON* kernels) {
  if (is(step, "kind", "fill")) {
    fill_with_zeros(find_binding(text(field(step, "buffer")))->value.buffer, count(step, "nbytes"));
    return;
  }
  if (!is(step, "kind", "launch")) fail("a step calls a library: ask with libraries=none");
  cl_kernel kernel = build(cJSON_GetArrayItem(kernels, (int)count(step, "kernel")));
  cl_uint position = 0;
  const cJSON* name;
  cJSON_ArrayForEach(name, field(step, "args")) {
    const Binding* binding = find_binding(text(name));
    require(clSetKernelArg(kernel, position++, binding->size, &binding->value), binding->name);
  }
  const size_t threads = count(step, "threads"), all = count(step, "groups") * threads;
  require(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &all, &threads, 0, NULL, NULL),
          "launching");
}

static void save(const cJSON* tensor, const char* folder) {
  const char *name = text(field(tensor, "name")), *path = path_of(folder, name);
  const size_t nbytes = count(tensor, "nbytes");
  char* content = allocate(nbytes);
  cl_mem buffer = find_binding(name)->value.buffer;
  if (nbytes)
    require(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, nbytes, content, 0, NULL, NULL), name);
  FILE* file = fopen(path, "wb");
  if (!file || fwrite(content, 1, nbytes, file) != nbytes || fclose(file))
    fail("%s can't be written", path);
  free(content);
}

int main(int argc, char** argv) {
  find_device();
  if (argc == 1) {
    char name[LONGEST_TEXT];
    require(clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof name, name, NULL), "naming the device");
    printf("%s/opencl\n", name);
    return 0;
  }
  if (argc < 3) fail("usage: run_plan PLAN.json FOLDER [VALUE=NUMBER]...");
  size_t nbytes;
  const cJSON *answer = cJSON_Parse(read_file(argv[1], &nbytes)), *plan = field(answer, "plan");
  if (count(plan, "schema_version") != SCHEMA_VERSION) fail("the plan has another schema version");
  if (!is(plan, "backend", "opencl")) fail("the plan is not for OpenCL");

  cl_int status;
  context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
  require(status, "creating a context");
  queue = clCreateCommandQueue(context, device, 0, &status);
  require(status, "creating a queue");

  const cJSON* each;
  cJSON_ArrayForEach(each, field(plan, "tensors")) bind_tensor(each, argv[2]);
  cJSON_ArrayForEach(each, field(plan, "scalars")) bind_scalar(each, argv + 3);
  cJSON_ArrayForEach(each, field(plan, "scratch")) {
    cl_mem buffer = add_buffer(each);
    if (cJSON_IsTrue(field(each, "persistent"))) fill_with_zeros(buffer, count(each, "nbytes"));
  }
  cJSON_ArrayForEach(each, field(plan, "steps")) run_step(each, field(plan, "kernels"));
  cJSON_ArrayForEach(each, field(plan, "tensors")) {
    if (!is(each, "role", "input")) save(each, argv[2]);
  }
  printf("ran %s (%s)\n", text(field(answer, "implementation")), text(field(answer, "match")));
  return 0;
}
