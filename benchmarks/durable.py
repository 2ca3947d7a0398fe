"""Wall time of a turn that is kept in SQLite, in the contender's own process."""

import time

from benchmarks import workload
from benchmarks.scratch import scratch_folder


class Trial(workload.Trial):
    async def run(self) -> dict[str, float]:
        """Return the seconds of a turn, with its share of beginning a conversation."""
        conversations, turns = self._workload.conversations, self._workload.turns

        async def converse(name: str, history: list[str]) -> list[str]:
            say = await resume(name)
            for _ in range(turns):
                history = await self.take_turn(say, history)
            return history

        with scratch_folder() as folder:
            async with self.contender.store(folder / "store.db") as resume:
                await converse("to warm up", [])
                began = time.perf_counter()
                for number in range(conversations):
                    history = await converse(str(number), [])
                seconds = time.perf_counter() - began
            # The model's receipt for the history proves that the file has it.
            async with self.contender.store(folder / "store.db") as resume:
                await converse(str(number), history)
        return {"durable": seconds / (conversations * turns)}
