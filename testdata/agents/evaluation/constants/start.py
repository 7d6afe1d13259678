import loop

loop.train(loop.Schedule())
