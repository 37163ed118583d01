/* Each of glibc's ways to look for a file finds the card, and treats other files as ever. */
#define _GNU_SOURCE
#include "pair.h"
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

/* By name, as the headers lack the old ones, and would rename others. */
#define CALL(type, name, ...) ((type(*)())dlsym(RTLD_DEFAULT, name))(__VA_ARGS__)
#define EACH(name, ...) for (const char **name = (const char *[]){__VA_ARGS__, NULL}; *name; name++)

/* What a path should be found as. A type of zero is no file. */
static const char *path, *contents;
static mode_t type, link_type;
static struct stat status;

static void expect_status(int result, mode_t wanted) {
  if (wanted) EQUAL(result, 0);
  EQUAL(result ? errno : (int)(status.st_mode & S_IFMT), wanted ? wanted : ENOENT);
  status.st_mode = 0;
}

static void expect_file(int file) {
  char text[32] = "";
  EQUAL(file < 0 ? errno : 0, type ? 0 : ENOENT);
  if (file < 0) return;
  EQUAL(read(file, text, sizeof text - 1), strlen(contents));
  CHECK(!strcmp(text, contents));
  close(file);
}

static void look(const char *at, mode_t as, mode_t link_as, const char *holding) {
  path = at, type = as, link_type = link_as, contents = holding;
  fprintf(stderr, "%s\n", path);
  EACH(name, "stat", "stat64") expect_status(CALL(int, *name, path, &status), type);
  EACH(name, "lstat", "lstat64") expect_status(CALL(int, *name, path, &status), link_type);
  EACH(name, "fstatat", "fstatat64") expect_status(CALL(int, *name, AT_FDCWD, path, &status, 0), type);
  EACH(name, "__xstat", "__xstat64") expect_status(CALL(int, *name, 1, path, &status), type);
  EACH(name, "__lxstat", "__lxstat64") expect_status(CALL(int, *name, 1, path, &status), link_type);
  EACH(name, "__fxstatat", "__fxstatat64")
    expect_status(CALL(int, *name, 1, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW), link_type);
  struct statx extended = {0};
  int result = statx(AT_FDCWD, path, 0, STATX_TYPE, &extended);
  status.st_mode = extended.stx_mode;
  expect_status(result, type);

  EACH(name, "access", "eaccess", "euidaccess") EQUAL(CALL(int, *name, path, R_OK), type ? 0 : -1);
  EQUAL(faccessat(AT_FDCWD, path, R_OK, 0), type ? 0 : -1);
  EACH(name, "open", "open64", "__open_2", "__open64_2") expect_file(CALL(int, *name, path, O_RDONLY));
  EACH(name, "openat", "openat64", "__openat_2", "__openat64_2")
    expect_file(CALL(int, *name, AT_FDCWD, path, O_RDONLY));
  EACH(name, "fopen", "fopen64") {
    FILE *stream = CALL(FILE *, *name, path, "r");
    expect_file(stream ? dup(fileno(stream)) : -1);
    if (stream) fclose(stream);
  }
  EACH(name, "glob", "glob64") {
    glob_t found;
    EQUAL(CALL(int, *name, path, 0, NULL, &found), type ? 0 : GLOB_NOMATCH);
    if (type) CHECK(found.gl_pathc == 1 && !strcmp(found.gl_pathv[0], path));
    globfree(&found);
  }
}

int main(void) {
  EACH(device, "/dev/ipath", "/dev/hfi1_0") look(*device, S_IFCHR, S_IFCHR, "");
  EACH(state, "/sys/class/infiniband/hfi1_0/ports/1/state", "/sys/class/infiniband/qib0/ports/1/state")
    look(*state, S_IFREG, S_IFREG, "4: ACTIVE\n");
  look("/dev/hfi1_99", 0, 0, NULL);

  char folder[] = "/tmp/card-XXXXXX";
  CHECK(mkdtemp(folder) && !chdir(folder));
  umask(0);
  int file = open("file", O_CREAT | O_WRONLY, 0654);
  CHECK(write(file, "own", 3) == 3 && !fstat(file, &status) && !symlink("file", "link"));
  EQUAL(status.st_mode & 0777, 0654);
  look("link", S_IFREG, S_IFLNK, "own");
  CHECK(!unlink("link") && !unlink("file") && !rmdir(folder));
}
