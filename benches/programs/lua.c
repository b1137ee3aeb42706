// Runs a Lua script, and sums up the string that it returns.

#include "driver.h"
#include "lauxlib.h"
#include "lualib.h"

static const luaL_Reg LIBRARIES[] = {
    {LUA_GNAME, luaopen_base},
    {LUA_MATHLIBNAME, luaopen_math},
    {LUA_STRLIBNAME, luaopen_string},
    {LUA_TABLIBNAME, luaopen_table},
};

uint64_t answer(const char *load, size_t length) {
    lua_State *lua = luaL_newstate();
    for (size_t i = 0; i < sizeof LIBRARIES / sizeof *LIBRARIES; i++) {
        luaL_requiref(lua, LIBRARIES[i].name, LIBRARIES[i].func, 1);
    }
    if (luaL_loadbuffer(lua, load, length, "=load") != LUA_OK) {
        lua_error(lua);
    }
    lua_call(lua, 0, 1);
    const char *result = luaL_tolstring(lua, -1, &length);
    uint64_t sum = checksum(0, result, length);
    lua_close(lua);
    return sum;
}
