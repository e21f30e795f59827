// The files of one process. Its trace is a series of blocks, each with a tag and a length, and trace.py reads it.
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base.h"

namespace {

enum Tag : uint32_t { NAME = 1, SPANS, LOST, REFUSED, BEGAN, ENDED, LAUNCH };

char run_folder[PATH_MAX / 2], trace_path[PATH_MAX];
pid_t owner;  // A fork inherits our exit handlers, but neither our thread nor a CUDA that works.
pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;
bool write_failed, ended;

// The file is opened each time, because a program may close our descriptor and give its number to a file of its own.
void append(Tag tag, const void* data = nullptr, size_t bytes = 0) {
  if (write_failed || ended) return;
  uint32_t head[] = {tag, uint32_t(bytes)};
  iovec parts[] = {{head, sizeof head}, {const_cast<void*>(data), bytes}};
  int file = open(trace_path, O_WRONLY | O_APPEND | O_CLOEXEC);
  write_failed = file < 0 || writev(file, parts, 2) != ssize_t(sizeof head + bytes);
  if (file >= 0) close(file);
  ended = tag == ENDED;
}

// The path of a file in the run's folder, which is the same for every process.
struct SharedPath {
  char text[PATH_MAX];
  SharedPath(const char* kind, size_t number = 0) {
    snprintf(text, sizeof text, "%s/%s-%zu", run_folder, kind, number);
  }
};

// The path of a file of this process, which ends as its trace's does.
struct OwnPath {
  char text[PATH_MAX];
  OwnPath(const char* kind, size_t number = 0) {
    const char* process = trace_path + strlen(run_folder) + strlen("/trace-");
    snprintf(text, sizeof text, "%s/%s-%zu-%s", run_folder, kind, number, process);
  }
};

int create_file(const char* path) { return open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600); }

bool write_all(int file, const void* data, size_t bytes) {
  for (ssize_t written; bytes; data = (const char*)data + written, bytes -= written)
    if ((written = TEMP_FAILURE_RETRY(write(file, data, bytes))) <= 0) return false;
  return true;
}

bool refuse(const char* reason) {
  append(REFUSED, reason, strlen(reason));
  return false;
}

}  // namespace
