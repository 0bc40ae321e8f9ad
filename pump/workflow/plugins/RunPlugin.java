import java.lang.reflect.Constructor;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Hashtable;
import java.util.Iterator;

/**
 * Calls the process method of a plugin for the Data Exchange Server. It uses reflection, so that it needs
 * no copy of that server's interface.
 *
 * Its arguments are two files: the call, as texts with NUL between them, and where to write how it went.
 */
public class RunPlugin {
    public static void main(String[] arguments) throws Exception {
        String call = new String(Files.readAllBytes(Path.of(arguments[0])), StandardCharsets.UTF_8);
        Path result = Path.of(arguments[1]);
        try {
            Files.writeString(result, "running");
            int code = process(Arrays.asList(call.split("\0", -1)).iterator());
            Files.writeString(result, Integer.toString(code));
        } catch (Throwable error) {
            Throwable cause = error instanceof InvocationTargetException ? error.getCause() : error;
            Files.writeString(result, "threw");
            cause.printStackTrace();
            System.err.println(cause); // the last line is shown as the job's error
        }
        System.out.flush();
        System.exit(0); // in a server, a plugin need not end the threads that it has started
    }

    private static int process(Iterator<String> words) throws ReflectiveOperationException {
        String base = words.next(), aoi = words.next(), processor = words.next(), task = words.next();
        String[] pairs = list(words), args = list(words), files = list(words);
        Hashtable<String, String> table = new Hashtable<>();
        for (int i = 0; i < pairs.length; i += 2) {
            table.put(pairs[i], pairs[i + 1]);
        }
        Class<?> plugin = Class.forName(args[0], true, ClassLoader.getSystemClassLoader());
        Method process = plugin.getMethod("process", String.class, String.class, String.class, String.class,
                Hashtable.class, Object[].class, String[].class);
        Constructor<?> constructor = plugin.getDeclaredConstructor();
        constructor.setAccessible(true);
        process.setAccessible(true);
        return (Integer) process.invoke(constructor.newInstance(), base, aoi, processor, task, table,
                Arrays.copyOf(args, args.length, Object[].class), files.length == 0 ? null : files);
    }

    /** A count, and that many texts. */
    private static String[] list(Iterator<String> words) {
        String[] list = new String[Integer.parseInt(words.next())];
        Arrays.setAll(list, i -> words.next());
        return list;
    }
}
