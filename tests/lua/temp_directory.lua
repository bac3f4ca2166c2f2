-- Temporary directories, and the command as a child process.
local temp_directory = {}

local function quote(argument)
  return "'" .. argument:gsub("'", [['\'']]) .. "'"
end

local function read_output(line)
  local pipe <close> = assert(io.popen(line))
  return pipe:read "l"
end

--- The absolute path of the command that runs these tests, quoted for the shell.
temp_directory.shears = quote(read_output("realpath " .. quote(arg[-2])))

--- Whether the build has sanitizers or counts coverage, and so does not link into plain programs.
function temp_directory.is_instrumented()
  local cache <close> = assert(io.open(temp_directory.shears:match "^'(.*)/shears'$" .. "/CMakeCache.txt"))
  local settings = cache:read "a"
  return (
    settings:find "SHEARS_SANITIZE:%u+=%a" or settings:find "CMAKE_C_FLAGS[%u_]*:%u+=[^\n]*%-%-coverage"
  ) ~= nil
end

local TempDirectory = {}
TempDirectory.__index = TempDirectory

--- A new directory with these files in it, for a `<close>` variable.
function temp_directory.create(files)
  local directory = setmetatable({ root = read_output "mktemp -d" }, TempDirectory)
  for name, content in pairs(files or {}) do
    directory:write(name, content)
  end
  return directory
end

function TempDirectory:__close()
  os.execute("rm -r " .. quote(self.root))
end

function TempDirectory:path(name)
  return self.root .. "/" .. name
end

function TempDirectory:write(name, content)
  if name:find "/" then
    assert(os.execute("mkdir -p " .. quote(self:path(name):match "^.*/")))
  end
  local file <close> = assert(io.open(self:path(name), "wb"))
  assert(file:write(content))
  return self:path(name)
end

function TempDirectory:read(name)
  local file <close> = assert(io.open(self:path(name), "rb"))
  return file:read "a"
end

--- Runs a line of shell in the directory, and returns its status, output and errors.
function TempDirectory:shell(line)
  local _, exit_kind, status =
    os.execute(("cd %s && exec >.output 2>.errors && %s"):format(quote(self.root), line))
  return {
    status = exit_kind == "signal" and 128 + status or status,
    output = self:read ".output",
    errors = self:read ".errors",
  }
end

function TempDirectory:shears(command_line)
  return self:shell(("exec %s %s"):format(temp_directory.shears, command_line))
end

return temp_directory
